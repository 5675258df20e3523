"""How a gateway wakes idle job workers, so that they need not keep listing a remote store."""

import secrets
from contextlib import suppress
from pathlib import Path

from redis import RedisError

from pixrinse.models.profile import Profile
from pixrinse.workers.queue.redis.connection import connect
from pixrinse.workers.runtime.settings import Settings
from pixrinse.workers.store.evaluations import Bell, Evaluations

KEY = "pixrinse:last-evaluation"


def open_evaluations(settings: Settings, profile: Profile) -> Evaluations:
    """The store's evaluations, as a gateway or a job worker with these settings sees them."""
    store = settings.store()
    bell: Bell | None = None
    if not store.is_local:  # An object store charges for each listing. A folder can simply be watched.
        bell = RedisBell(settings.redis_url) if settings.redis_url else FileBell(settings.home / "last-evaluation")
    return Evaluations(store, profile, bell)


class RedisBell:
    def __init__(self, url: str) -> None:
        self._redis = connect(url, timeout_s=2)

    def ring(self) -> None:
        with suppress(RedisError):
            self._redis.set(KEY, secrets.token_hex(8))

    def last_ring(self) -> object:
        return self._redis.get(KEY)


class FileBell:
    """For embedded mode, where the gateway and the job worker are on one machine."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def ring(self) -> None:
        with suppress(OSError):
            self._path.write_text(secrets.token_hex(8))

    def last_ring(self) -> object:
        with suppress(OSError):
            return self._path.read_bytes()
        return None
