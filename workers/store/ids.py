"""Names for stored things. They sort by age, and cannot lead out of their folder."""

import re
import secrets
from datetime import UTC, datetime

from pixrinse.models.errors import CallerError
from pixrinse.workers.store.files import Store


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def read_record(store: Store, kind: str, identifier: str) -> bytes:
    """The file that makes a dataset or an evaluation exist."""
    if re.fullmatch(r"[0-9a-f-]{1,40}", identifier):
        try:
            return store.read(f"{kind}s/{identifier}/{kind}.json")
        except FileNotFoundError:
            pass
    raise CallerError("not_found", f"There is no {kind} with that id.")
