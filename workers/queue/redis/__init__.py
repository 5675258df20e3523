"""The queue on Redis streams."""
