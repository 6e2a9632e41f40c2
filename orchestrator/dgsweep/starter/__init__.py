"""What `dgsweep init` writes: a sweep file, and the cluster files."""
