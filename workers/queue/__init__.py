"""Carries tasks from gateways to workers. `base` is the contract that the memory and Redis queues meet."""
