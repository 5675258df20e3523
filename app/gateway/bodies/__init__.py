"""Reads the images out of request bodies."""
