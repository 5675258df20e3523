"""One call on many files, on this machine or on a running service."""
