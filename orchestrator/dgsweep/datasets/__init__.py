"""Suites, downloads, splits, tokens and word vectors, as Arrow tables."""
