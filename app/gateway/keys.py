"""Reads PIXRINSE_API_KEYS_FILE, which has a name and a key on each line."""

import re
from pathlib import Path
from typing import NamedTuple

from pixrinse.models.errors import SetupError

LINE = re.compile(r"""(?P<name>\w[\w.@-]{0,63})\s*[:=]\s*(["']?)(?P<key>[^\s=:,"'#][^\s,"']*)\2(\s+#.*)?""")
RESERVED_NAMES = ("admin", "anonymous")


class NamedKey(NamedTuple):
    name: str
    key: str


def read_keys(path: Path) -> list[NamedKey]:
    """The keys in the file, or a SetupError. An error gives the number of a line and never its text."""
    try:
        lines = path.expanduser().read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise _bad_file(f"cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise _bad_file("must be saved as UTF-8") from None

    names: dict[str, str] = {}  # By key. One name may have several, while its key is being replaced.
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        entry = LINE.fullmatch(line)
        if not entry:
            raise _bad_file(f"needs NAME:KEY on line {number}. A name has letters, digits and . _ - @, and no spaces")
        if entry["name"] in RESERVED_NAMES:
            raise _bad_file(f"uses the reserved name '{entry['name']}' on line {number}")
        if names.setdefault(entry["key"], entry["name"]) != entry["name"]:
            raise _bad_file(f"gives a key a second name on line {number}")
    return [NamedKey(name, key) for key, name in names.items()]


def _bad_file(fault: str) -> SetupError:
    return SetupError("bad_setting", f"PIXRINSE_API_KEYS_FILE {fault}.")
