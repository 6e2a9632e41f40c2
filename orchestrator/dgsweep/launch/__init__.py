"""Brings a cluster up, runs a sweep on it, fetches the report and takes the cluster down."""
