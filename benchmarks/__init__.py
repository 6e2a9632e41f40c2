"""Timings against plain baselines. Run each as `python -m benchmarks.NAME` from the checkout."""
