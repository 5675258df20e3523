"""Makes a profile from a classifier that a user already has."""
