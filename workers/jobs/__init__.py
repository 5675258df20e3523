"""Evaluation jobs. All their state is in the store: a queue only says where to look, and may be lost."""
