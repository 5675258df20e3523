"""Names for stored things. They sort by age, and cannot lead out of their folder."""

import re
import secrets
from contextlib import suppress
from datetime import UTC, datetime

from pixrinse.models.errors import CallerError
from pixrinse.workers.store.files import Store


def new_id() -> str:
    """The second, then the millisecond and a random number in hexadecimal."""
    moment = datetime.now(UTC)
    return f"{moment:%Y%m%d-%H%M%S}-{moment.microsecond // 1000:03x}{secrets.randbits(20):05x}"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def time_of(identifier: str) -> str:
    """When an id was made, as `now` writes it. A name that `new_id` did not make counts as made now."""
    try:
        return datetime.strptime(identifier[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC).isoformat()
    except ValueError:
        return now()


def is_id(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f-]{1,40}", text))


def read_record(store: Store, kind: str, identifier: str) -> bytes:
    """The file that makes a dataset or an evaluation exist."""
    if is_id(identifier):
        with suppress(FileNotFoundError):
            return store.read(f"{kind}s/{identifier}/{kind}.json")
    raise CallerError("not_found", f"There is no {kind} with that id.")
