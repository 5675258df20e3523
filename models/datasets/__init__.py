"""Turns what a user uploads into labelled pixels. Nothing here needs torch."""
