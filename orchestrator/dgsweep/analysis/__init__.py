"""Turns a store's records into selections, statistics and tables."""
