"""Who may do what."""

import hmac
import ipaddress
from enum import Enum, auto

from pixrinse.models.errors import CallerError, SetupError
from pixrinse.workers.settings import Settings

PROBES = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
PUBLIC = PROBES | {"/", "/docs", "/openapi.json"}
ASSETS = "/static/"


class Role(Enum):
    STRANGER = auto()
    CALLER = auto()
    ADMIN = auto()


class Access:
    def __init__(self, admin_token: str, api_keys: list[str]) -> None:
        self._roles = {key.encode(): Role.CALLER for key in api_keys} | {admin_token.encode(): Role.ADMIN}
        self._open = not api_keys

    def admit(self, path: str, authorization: bytes) -> Role:
        """The caller's role, if it may use this path. Paths are closed unless they are listed as public."""
        scheme, _, token = authorization.partition(b" ")
        matches = [role for known, role in self._roles.items() if hmac.compare_digest(known, token.strip())]
        role = matches[0] if matches and scheme.lower() == b"bearer" else Role.STRANGER
        if path.startswith("/admin") and role is not Role.ADMIN:
            code = "admin_required" if role is Role.CALLER else "unauthorized"
            raise CallerError(code, "This needs the admin token, as 'Authorization: Bearer TOKEN'.")
        if role is Role.STRANGER and not self._open and path not in PUBLIC and not path.startswith(ASSETS):
            raise CallerError("unauthorized", "This needs a valid API key, as 'Authorization: Bearer KEY'.")
        return role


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
