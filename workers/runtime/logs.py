"""One log format, for every process."""

import json
import logging
import warnings
from datetime import UTC, datetime
from typing import Any

requests = logging.getLogger("pixrinse.requests")  # A line for each request at a gateway, and each batch at a worker.


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


class TextLines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        pairs = (f"{name}={json.dumps(value)}" for name, value in getattr(record, "fields", {}).items())
        return " ".join([self.formatTime(record), record.levelname, record.message, *pairs])


def fields(**values: Any) -> dict[str, Any]:
    """For a log call's `extra`."""
    return {"fields": {name: value for name, value in values.items() if value is not None}}


def configure_logging(log_format: str = "text", log_requests: bool | None = None) -> None:
    as_json = log_format == "json"
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if as_json else TextLines())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(as_json)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # They quote the damage in callers' files.
    for name in ("pixrinse", "__main__"):
        logging.getLogger(name).setLevel(logging.INFO)
    if log_requests is None:
        log_requests = as_json
    requests.setLevel(logging.INFO if log_requests else logging.WARNING)
