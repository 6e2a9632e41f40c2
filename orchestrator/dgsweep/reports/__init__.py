"""Prints a report's tables and figures in each format, and sends them to W&B."""
