"""Finds misspelt PIXRINSE_* variables. Ignoring one, such as PIXRINSE_API_KEY, could leave the service open."""

import difflib
import re
from collections.abc import Collection, Mapping

from pixrinse.models.errors import SetupError

PREFIX = "PIXRINSE_"
TESTS_PREFIX = "PIXRINSE_TEST_"
# Kubernetes gives each pod these for every Service whose name starts with "pixrinse".
SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)")
SERVICE_ADDRESS = re.compile(r"(tcp|udp|sctp)://.*")


def refuse_unknown_variables(environment: Mapping[str, str], known: Collection[str]) -> None:
    """Raises a SetupError that gives each unknown name with the nearest known one, and no value."""
    faults = []
    for name, value in sorted(environment.items()):
        upper = name.upper()  # Settings are read in any case.
        if upper.startswith(PREFIX) and upper not in known and not _is_anothers(upper, value):
            faults.append(f"{name} is not a setting. {_advice(upper, known)}")
    if faults:
        raise SetupError("bad_setting", " ".join(faults))


def _is_anothers(name: str, value: str) -> bool:
    """Whether the tests or Kubernetes set it."""
    if name.startswith(TESTS_PREFIX) or SERVICE_LINK.fullmatch(name):
        return True
    return name.endswith("_PORT") and bool(SERVICE_ADDRESS.fullmatch(value))


def _advice(name: str, known: Collection[str]) -> str:
    word = name.removeprefix(PREFIX)
    if word in ("HOST", "PORT", "URL"):
        return f"Use the option --{word.lower()}."
    [nearest] = difflib.get_close_matches(word, [other.removeprefix(PREFIX) for other in known], n=1, cutoff=0)
    return f"The nearest is {PREFIX}{nearest}."
