"""What is behind `models.images`: the codecs, and the child processes that run them within limits."""
