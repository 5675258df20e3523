"""What this machine can do, found without importing torch."""

import joblib


def cores() -> int:
    """The cores that this process may use: affinity and the container's CPU quota count, hyper-threads do not."""
    return int(joblib.cpu_count(only_physical_cores=True))
