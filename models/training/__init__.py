"""Training of purifiers."""
