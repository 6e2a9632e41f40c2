"""The runs behind docs/results.md, and the command that writes that page."""
