"""A model's tensors by name: how they are listed, loaded, inherited and stored."""
