"""What the commands share."""

import sys
from urllib.parse import urlsplit

from pixrinse.app.gateway.access import is_loopback
from pixrinse.models.errors import CallerError
from pixrinse.workers.runtime.secrets import admin_token
from pixrinse.workers.runtime.settings import Settings


def token_for(url: str, settings: Settings) -> str | None:
    """The token to send to `url` when the user has named none.

    The token stored in the home goes to loopback only. One from the environment also goes to HTTPS.
    """
    try:
        address = urlsplit(url if "://" in url else f"http://{url}")
    except ValueError as error:
        raise CallerError("bad_url", f"{url!r} is not an address: {error}") from error
    is_local = is_loopback(address.hostname or "")
    if is_local and (settings.home / "admin-token").exists():
        return admin_token(settings)
    token = settings.admin_token or next(iter(settings.api_keys), None)
    if token and not is_local and address.scheme != "https":
        print("No token is sent to another host over plain HTTP, unless you pass it with --token.", file=sys.stderr)
        return None
    return token


def printable(text: str) -> str:
    """Escapes control characters. A file's name could otherwise move the cursor, or forge a line."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
