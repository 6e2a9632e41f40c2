"""Tensors in, weights and predictions out. `stack.train_stack` is the entry point."""
