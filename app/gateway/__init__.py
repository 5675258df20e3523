"""The HTTP service. Nothing here may reach torch."""
