"""Turns an evaluation's shards into its summary, its page and its tables."""
