"""The queue between gateways and workers. Only this differs between embedded and distributed mode."""
