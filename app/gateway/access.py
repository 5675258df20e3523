"""Who may do what."""

import hashlib
import hmac
import ipaddress
from dataclasses import dataclass
from enum import Enum, auto

from pixrinse.models.errors import CallerError, SetupError
from pixrinse.workers.runtime.settings import Settings

PROBES = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
PUBLIC = PROBES | {"/", "/docs", "/openapi.json"}
ASSETS = "/static/"


class Role(Enum):
    STRANGER = auto()
    CALLER = auto()
    ADMIN = auto()


@dataclass(frozen=True)
class Identity:
    role: Role
    name: str  # For logs, so it says nothing of the token.
    digest: str = ""  # Of the token. It is the same on every gateway, whatever the order of its keys.


STRANGER = Identity(Role.STRANGER, "anonymous")


class Access:
    def __init__(self, admin_token: str, api_keys: list[str]) -> None:
        tokens = [(admin_token, Role.ADMIN, "admin")]
        tokens += [(key, Role.CALLER, f"key-{number}") for number, key in enumerate(api_keys, 1)]
        self._known = [Identity(role, name, _digest(token.encode())) for token, role, name in tokens]
        self._open = not api_keys

    def identify(self, authorization: bytes) -> Identity:
        """Digests are compared, and all of them, so the time taken gives away neither a token nor its length."""
        scheme, _, token = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            return STRANGER
        digest = _digest(token.strip())
        matches = [known for known in self._known if hmac.compare_digest(known.digest, digest)]
        return matches[0] if matches else STRANGER

    def admit(self, path: str, role: Role) -> None:
        """Paths are closed unless they are listed as public."""
        if path.startswith("/admin") and role is not Role.ADMIN:
            code = "admin_required" if role is Role.CALLER else "unauthorized"
            raise CallerError(code, "This needs the admin token, as 'Authorization: Bearer TOKEN'.")
        if role is Role.STRANGER and not self._open and path not in PUBLIC and not path.startswith(ASSETS):
            raise CallerError("unauthorized", "This needs a valid API key, as 'Authorization: Bearer KEY'.")


def _digest(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


def check_bind(host: str, settings: Settings) -> None:
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = host == "localhost"
    if not (loopback or settings.api_keys or settings.allow_anonymous):
        raise SetupError(
            "open_bind",
            f"Listening on {host!r} would let anyone on the network call the service. Set PIXRINSE_API_KEYS, "
            "or set PIXRINSE_ALLOW_ANONYMOUS=true if something in front of it checks callers.",
        )
