"""`pixrinse`, with an engine that two flat images bring down: one as a native crash would, one as a lost GPU."""

import os
import signal

from pixrinse.app.cli.main import main
from pixrinse.models.engines.base import DeviceError, Engine

CRASH, DEVICE = 250, 251


def faulty(self, purifier, samples, classify=Engine.classify):
    levels = {sample.pixels.min() for sample in samples}
    if CRASH in levels:
        print(f'{{"message": "crashing", "batch": {len(samples)}}}', flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    if DEVICE in levels and os.environ.get("FAULTY_DEVICE"):
        raise DeviceError("device_lost", "The device is lost.")
    return classify(self, purifier, samples)


if __name__ == "__main__":
    Engine.classify = faulty
    main()
