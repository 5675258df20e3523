"""Who is calling, and what they may do."""

import hashlib
import ipaddress
import logging
import time
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path

from pixrinse.app.gateway.keys import read_keys
from pixrinse.models.errors import CallerError, SetupError
from pixrinse.workers.queue.fairness import Party
from pixrinse.workers.runtime.settings import Settings

log = logging.getLogger(__name__)

PROBES = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
PUBLIC = PROBES | {"/", "/docs", "/docs/", "/openapi.json"}
ASSETS = "/static/"
RELOAD_S = 1
ANONYMOUS = "anonymous"


class Role(Enum):
    STRANGER = auto()
    CALLER = auto()
    ADMIN = auto()


@dataclass(frozen=True)
class Caller:
    """Who sent a request. No field gives the token away."""

    role: Role
    name: str  # For logs and metrics: the key's name, "admin" or "anonymous".
    account: str  # What limits and shares are counted by: the key, or else the address. The same on every gateway.
    in_batch: bool = False

    @property
    def party(self) -> Party:
        return Party(self.account, self.in_batch)


ADMIN = Caller(Role.ADMIN, "admin", "admin")


class Access:
    """Knows the tokens. The keys file is read again while the service runs."""

    def __init__(self, admin_token: str, api_keys: list[str], keys_file: Path | None = None) -> None:
        self._admin_token = admin_token
        self._api_keys = api_keys
        self._keys_file = keys_file
        self._open = not api_keys and not keys_file  # An empty file admits nobody.
        self._known = self._read()
        self._read_at = time.monotonic()
        self._fault = ""

    def identify(self, authorization: bytes, address: str) -> Caller:
        """Tokens are looked up by digest, so the time taken gives away neither a token nor its length."""
        self._reload()
        scheme, _, token = authorization.partition(b" ")
        known = self._known.get(_digest(token.strip())) if scheme.lower() == b"bearer" else None
        return known or Caller(Role.STRANGER, ANONYMOUS, _network_of(address))

    def admit(self, path: str, role: Role) -> None:
        """Refuses a caller who may not use `path`. Paths are closed unless they are listed as public."""
        if path.startswith("/admin") and role is not Role.ADMIN:
            code = "admin_required" if role is Role.CALLER else "unauthorized"
            raise CallerError(code, "This needs the admin token, as 'Authorization: Bearer TOKEN'.")
        if role is Role.STRANGER and not self._open and path not in PUBLIC and not path.startswith(ASSETS):
            raise CallerError("unauthorized", "This needs a valid API key, as 'Authorization: Bearer KEY'.")

    def names(self) -> set[str]:
        return {ANONYMOUS, *(caller.name for caller in self._known.values())}

    def _read(self) -> dict[str, Caller]:
        """Each caller, by the digest of their token."""
        known = {}
        for number, key in enumerate(self._api_keys, 1):
            digest = _digest(key.encode())
            known[digest] = Caller(Role.CALLER, f"key-{number}", digest[:32])
        for name, key in read_keys(self._keys_file) if self._keys_file else []:
            known[_digest(key.encode())] = Caller(Role.CALLER, name, f"key:{name}")
        admin_digest = _digest(self._admin_token.encode())
        if admin_digest in known:
            name = known[admin_digest].name
            raise SetupError("bad_setting", f"The API key '{name}' is the admin token. Give it a value of its own.")
        return known | {admin_digest: ADMIN}

    def _reload(self) -> None:
        if not self._keys_file or time.monotonic() < self._read_at + RELOAD_S:
            return
        self._read_at = time.monotonic()
        try:
            known = self._read()
        except SetupError as error:
            if error.message != self._fault:
                log.error("%s The keys from before stay in force.", error)
            self._fault = error.message
            return
        if known != self._known or self._fault:
            log.info("Reloaded the API keys: there are %d", len(known) - 1)
        self._known, self._fault = known, ""


def _digest(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


@lru_cache(maxsize=1024)
def _network_of(address: str) -> str:
    """An IPv4 address, or the /64 of an IPv6 one, since one machine may use all of that."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_bind(host: str, settings: Settings) -> None:
    """Refuses to listen beyond this machine without keys."""
    if not (is_loopback(host) or settings.requires_keys or settings.allow_anonymous):
        raise SetupError(
            "open_bind",
            f"Listening on {host!r} would let anyone on the network call the service. Set PIXRINSE_API_KEYS or "
            "PIXRINSE_API_KEYS_FILE, or set PIXRINSE_ALLOW_ANONYMOUS=true if something in front of it checks callers.",
        )
