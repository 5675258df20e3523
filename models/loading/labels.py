"""A profile's label file."""

import json
import re
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from pixrinse.models.errors import SetupError

INDEXED = re.compile(r'"?(\d{1,9})"?\s*[,;\t]\s*"?(.+?)"?\s*')  # A row of a table: an index, then a name.
IMAGENET = Path(__file__).parents[1] / "weights/default/labels.txt"


def to_text(data: bytes) -> str:
    """As editors and spreadsheets save it. Anything else gives an empty string."""
    # Valid UTF-8 is never guessed at: a profile's fingerprint rests on its labels.
    if b"\0" not in data[:2] and data.decode(errors="ignore").encode() == data:
        return data.decode("utf-8-sig")
    return str(from_bytes(data, cp_isolation=["utf_16", "cp1252"], threshold=10).best() or "")


def read_labels(path: Path) -> list[list[str]]:
    """For each class, the name to show and then any other names."""
    text = to_text(path.read_bytes()).strip()
    lines = text.splitlines()
    rows = [INDEXED.fullmatch(line) for line in lines if line.strip(",; \t")]
    if path.suffix.lower() == ".json":
        lines = _from_json(text, path)
    elif path.suffix.lower() in (".csv", ".tsv") and len(rows) > 1 and not rows[0] and all(rows[1:]):
        lines = _in_order([(int(row[1]), row[2]) for row in rows if row], path)
    names = [[" ".join(name.split()) for name in line.split(",")] for line in lines]
    for number, (shown, *_) in enumerate(names or [[""]], 1):
        if not shown:
            raise SetupError("bad_profile", f"Line {number} of {path} names no class.")
    return names


def is_imagenet(names: list[list[str]]) -> bool:
    """Whether these are ImageNet's classes, in their usual order. Published lists word many names differently."""
    usual = read_labels(IMAGENET)
    if len(names) != len(usual):
        return False
    shared = sum(bool(_folded(own) & _folded(known)) for own, known in zip(names, usual, strict=True))
    return shared > len(usual) / 2


def _folded(names: list[str]) -> set[str]:
    return {name.replace("_", " ").casefold() for name in names}


def _from_json(text: str, path: Path) -> list[str]:
    """A list of names, a table from index to name or from name to index, or a config.json that holds one."""
    try:
        found: Any = json.loads(text)
        if isinstance(found, dict):
            found = found.get("id2label") or found.get("label_names") or found
        if isinstance(found, dict):
            found = _in_order([(b, a) if isinstance(b, int) else (int(a), b) for a, b in found.items()], path)
        if not isinstance(found, list) or not all(isinstance(name, str | int) for name in found):
            raise ValueError("it holds something else")
    except ValueError as error:
        raise SetupError(
            "bad_profile", f"{path} must list the class names, or map indices from 0 to names or back: {error}."
        ) from error
    return [str(name) for name in found]


def _in_order(pairs: list[tuple[int, Any]], path: Path) -> list[Any]:
    names = dict(pairs)
    if missing := set(range(len(pairs))) - names.keys():
        raise SetupError("bad_profile", f"{path} gives no class the index {min(missing)}. Indices start at 0.")
    return [names[index] for index in range(len(pairs))]
