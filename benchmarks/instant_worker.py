"""A worker shaped like a GPU's, whose engine takes no time. What it costs is the cost of the queue."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from pixrinse.workers import inference
from pixrinse.workers.runtime.settings import read_settings

if __name__ == "__main__":
    settings = read_settings()
    classes = len(settings.load_profile().labels)
    engine = SimpleNamespace(name="instant", streams=3, batch_size=128)
    engine.classify = lambda _, samples: np.zeros((len(samples), classes), np.float32)
    with patch.object(inference, "load_engine", return_value=engine):
        inference.run_worker(settings)
