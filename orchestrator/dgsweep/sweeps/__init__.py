"""Reads a sweep file or preset, applies --set, and checks the result."""
