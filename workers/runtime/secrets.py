"""Secrets that the first start makes, when the operator has set none."""

import logging
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from pixrinse.models.errors import SetupError
from pixrinse.workers.runtime.settings import Settings

log = logging.getLogger(__name__)


def admin_token(settings: Settings) -> str:
    if settings.admin_token:
        return settings.admin_token
    path = settings.home / "admin-token"
    token = _stored(path)
    log.info("The admin token is in %s", path)
    return token


def noise_secret(settings: Settings) -> str:
    return settings.secret or _stored(settings.home / "noise-secret")


def _stored(path: Path) -> str:
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A temporary file has mode 600. A link never replaces, so processes that start together agree.
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
                print(secrets.token_urlsafe(32), file=draft, flush=True)
                os.link(draft.name, path)
        value = path.read_text("utf-8-sig").strip()
    except OSError as error:
        raise SetupError("bad_home", f"Cannot use {path}: {error}. Set PIXRINSE_HOME to a writable folder.") from error
    if not value:
        raise SetupError("bad_home", f"{path} is empty. Delete it, and the next start makes a new one.")
    return value
