"""What the commands share."""

import re

from pixrinse.workers.runtime.secrets import admin_token
from pixrinse.workers.runtime.settings import Settings

LOOPBACK = re.compile(r"(https?://)?(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/.*)?")


def token_for(url: str, settings: Settings) -> str | None:
    """The token that this machine's own service made goes to no other machine."""
    if settings.admin_token:
        return settings.admin_token
    if LOOPBACK.fullmatch(url) and (settings.home / "admin-token").exists():
        return admin_token(settings)
    return next(iter(settings.api_keys), None)


def printable(text: str) -> str:
    """A file's name could otherwise move the cursor, or forge a line."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
