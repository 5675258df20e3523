"""Attack evaluations: a specification becomes shards, and shards become a report."""
