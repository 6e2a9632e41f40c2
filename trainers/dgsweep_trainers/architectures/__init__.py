"""Backbones: networks that map tokens to features."""
