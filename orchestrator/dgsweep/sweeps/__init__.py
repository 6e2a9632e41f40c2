"""Sweep file -> trials -> stage tree -> stacks."""
