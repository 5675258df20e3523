"""Everything that knows about queues."""
