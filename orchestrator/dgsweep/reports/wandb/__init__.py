"""Shows a store in Weights & Biases. The store is the truth, and W&B only a view of it."""
