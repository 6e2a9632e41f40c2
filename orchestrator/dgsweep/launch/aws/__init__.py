"""Clusters on EC2. No other package imports boto3."""
