"""One log format, for every process."""

import logging


def configure_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for name in ("pixrinse", "__main__"):
        logging.getLogger(name).setLevel(logging.INFO)
