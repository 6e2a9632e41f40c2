"""A whole sweep through dgsweep, against the same trials in plain PyTorch under Ray Tune."""
