"""Brings what earlier releases stored up to today's formats. It runs on reading, and changes no file.

Nothing else in the source knows of an old format. A change that only adds an optional field needs no migration.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Literal

Document = dict[str, Any]

SUSPECT = 0.25  # A clean accuracy under this.


def migrate(kind: Literal["profile"], stored: Any) -> Any:
    """The stored JSON in the newest format. What is malformed is passed on as it is, for validation to explain."""
    steps = MIGRATIONS[kind]
    while isinstance(stored, dict) and stored.get("format_version") in list(steps):
        version = stored["format_version"]
        stored = deepcopy(stored)
        steps[version](stored)
        stored["format_version"] = version + 1
    return stored


def migrate_checkpoint(notes: Document) -> Document:
    """A checkpoint's notes in the newest form. Before 0.4.0, no run had a budget of time."""
    return {"time_share": 0} | notes


def migrate_report(report: Any) -> Any:
    """Before 0.4.0, a report did not say whether its labels fit the classifier, so its clean accuracy must."""
    match report:
        case {"label_fit": str()}:
            return report
        case {"reference": "labels", "results": list(rows)}:
            clean = [row for row in rows if isinstance(row, dict) and row.get("step") == 0]
            fits = any(isinstance(row.get("accuracy"), int | float) and row["accuracy"] >= SUSPECT for row in clean)
            return report | {"label_fit": "good" if fits else "suspect"}
        case dict():
            return report | {"label_fit": "unlabelled"}
    return report


def _profile_1_to_2(profile: Document) -> None:
    """Version 1 could lower pix2pix's noise for an image without grain, and found its certifier by name."""
    purifiers = profile.get("purifiers")
    if not isinstance(purifiers, dict):
        return
    certifiers = []
    for name, entry in purifiers.items():
        match entry:
            case {"kind": "pix2pix", "settings": {"calm": _} as settings}:
                del settings["calm"]
            case {"kind": "diffusion"}:
                certifiers.append(name)
    for usual in ("diffusion-certify", "diffusion"):
        if usual in certifiers:
            profile.setdefault("certifier", usual)


# For each kind of document, the step that leads on from each old version.
MIGRATIONS: dict[str, dict[int, Callable[[Document], None]]] = {"profile": {1: _profile_1_to_2}}
