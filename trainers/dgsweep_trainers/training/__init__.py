"""The training loop, and what it does around a method: averaging, best epochs and checkpoints."""
