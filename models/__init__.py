"""Machine learning only: usable as a library, with no server or queue."""
