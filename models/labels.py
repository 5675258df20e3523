"""A profile's label file."""

import json
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from pixrinse.models.errors import SetupError


def to_text(data: bytes) -> str:
    """As editors and spreadsheets save it. Anything else gives an empty string."""
    # Valid UTF-8 is never guessed at: a profile's fingerprint rests on its labels.
    if b"\0" not in data and data.decode(errors="ignore").encode() == data:
        return data.decode("utf-8-sig")
    return str(from_bytes(data, cp_isolation=["utf_16", "cp1252"], threshold=10).best() or "")


def read_labels(path: Path) -> list[list[str]]:
    """For each class, the name to show and then any other names."""
    text = to_text(path.read_bytes()).strip()
    lines = _from_json(text, path) if path.suffix.lower() == ".json" else text.splitlines()
    names = [[" ".join(name.split()) for name in line.split(",")] for line in lines]
    for number, (shown, *_) in enumerate(names or [[""]], 1):
        if not shown:
            raise SetupError("bad_profile", f"Line {number} of {path} names no class.")
    return names


def _from_json(text: str, path: Path) -> list[str]:
    """A list of names, a table from index to name or from name to index, or a config.json that holds one."""
    try:
        found: Any = json.loads(text)
        if isinstance(found, dict):
            found = found.get("id2label") or found.get("label_names") or found
        if isinstance(found, dict):
            pairs = [(b, a) if isinstance(b, int) else (int(a), b) for a, b in found.items()]
            found = [*map(dict(pairs).__getitem__, range(len(pairs)))]
        if not isinstance(found, list) or not all(isinstance(name, str | int) for name in found):
            raise ValueError("it holds something else")
    except (ValueError, KeyError) as error:
        reason = f"no class has the index {error}" if isinstance(error, KeyError) else error
        raise SetupError(
            "bad_profile", f"{path} must list the class names, or map indices from 0 to names or back: {reason}."
        ) from error
    return [str(name) for name in found]
