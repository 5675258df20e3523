"""`pixrinse doctor`: each check gives a line, and one that fails does not stop the others."""

import os
import platform
import tempfile
import uuid
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib.metadata import version

from pydantic import ValidationError
from redis import RedisError

from pixrinse.app.gateway.keys import read_keys
from pixrinse.models.errors import PixrinseError, SetupError
from pixrinse.models.profile import Profile
from pixrinse.models.system.hardware import cores, cpu_precision, has_cuda_driver
from pixrinse.workers.queue.redis.connection import check_server, connect
from pixrinse.workers.queue.redis.wire import Keys
from pixrinse.workers.runtime.settings import Settings, read_settings


class Note(Exception):
    """Worth knowing, but no obstacle to serving."""


class Doctor:
    def __init__(self, full: bool) -> None:
        self.full = full
        if not full:
            os.environ["HF_HUB_OFFLINE"] = "1"  # The hub reads it on import, which is yet to come.

    def findings(self) -> Iterator[tuple[str, str, str]]:
        """`ok`, `note` or `FIX`; what was checked; and what was found."""
        checks: dict[str, Callable[[], str]] = {
            "Settings": self._settings,
            "Home": self._home,
            "Profile": self._profile,
            "Device": self._device,
            "Weights": self._weights,
            "Engine": self._engine,
            "Store": self._store,
            "Redis": self._redis,
        }
        faults = set()
        for name, check in checks.items():
            try:
                yield "ok", name, check()
            except Note as note:
                yield "note", name, str(note)
            except ModuleNotFoundError as error:
                yield (
                    "note",
                    name,
                    f"{error.name} is not installed. That suits a gateway, or a worker that only serves.",
                )
            except (PixrinseError, OSError) as error:
                if str(error) in faults:
                    yield "note", name, "Not checked: see above."
                else:
                    yield "FIX", name, str(error)
                faults.add(str(error))

    @cached_property
    def settings(self) -> Settings:
        """A misspelt variable is the first check's to report, and does not hold up the others."""
        try:
            return Settings()
        except ValidationError:
            return read_settings()  # It raises the same fault, in words that quote no value.

    @cached_property
    def profile(self) -> Profile:
        return self.settings.load_profile()

    def _settings(self) -> str:
        settings = read_settings()
        keys = len(settings.api_keys)
        if settings.api_keys_file:
            keys += len(read_keys(settings.api_keys_file))
        access = f"API keys: {keys}" if keys else "no API keys"
        return f"pixrinse {version('pixrinse')}, Python {platform.python_version()}, {access}"

    def _home(self) -> str:
        home = self.settings.home
        nearest = next(path for path in [home, *home.parents] if path.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise SetupError("bad_home", f"Cannot write to {home}: {error.strerror}. Set PIXRINSE_HOME.") from error
        token = "PIXRINSE_ADMIN_TOKEN" if self.settings.admin_token else "its file admin-token, from the first start"
        return f"{home}. The admin token is in {token}"

    def _profile(self) -> str:
        manifest = self.profile.manifest
        return (
            f"{self.settings.profile} ({self.profile.fingerprint}): {manifest.default_purifier} before "
            f"{manifest.classifier}, {len(self.profile.labels)} classes"
        )

    def _device(self) -> str:
        cpu = f"{cores()} CPU cores, quickest in {cpu_precision()}"
        if not has_cuda_driver():
            return f"{cpu}; no CUDA driver"
        import torch

        if not torch.cuda.is_available():
            raise Note(f"{cpu}. torch {torch.__version__} finds no GPU: check nvidia-smi, and install a CUDA build.")
        return f"{torch.cuda.get_device_name()}; {cpu}"

    def _weights(self) -> str:
        from pixrinse.models.defence import load_defence

        try:
            load_defence(self.profile)
        except SetupError as error:
            if error.code == "download_failed" and not self.full:
                raise Note("Some are not downloaded yet. The first start does that, and so does --full.") from error
            raise
        return "The classifier and the default purifier load, and fit the profile"

    def _engine(self) -> str:
        from pixrinse.models.engines import choose_engine
        from pixrinse.workers.inference import warm_engine

        if not self.full:
            runtime, precision = choose_engine(self.settings.engine, self.settings.precision, self.profile)
            return f"{runtime} {precision}. --full tries it"
        return f"{warm_engine(self.settings, self.profile).name}. It answers"

    def _store(self) -> str:
        if not self.settings.store_url:
            return "In the home"
        store, name = self.settings.store(), f".doctor-{uuid.uuid4().hex}"
        store.write(name, b"")
        store.remove(name)
        return "PIXRINSE_STORE_URL can be written to"

    def _redis(self) -> str:
        if not self.settings.redis_url:
            return "Not set. `pixrinse serve` needs none"
        check_server(self.settings.redis_url)
        try:
            server = connect(self.settings.redis_url)
            info, now = server.info(), server.time()[0]
            workers = server.zcount(Keys(self.profile).workers, now, "+inf")
        except RedisError as error:
            raise SetupError("bad_setting", f"{error} Start Redis, or check PIXRINSE_REDIS_URL.") from error
        if info["role"] != "master":
            raise SetupError("bad_setting", "It is a replica, which refuses writes. Use the primary's address.")
        if info.get("maxmemory_policy", "noeviction") != "noeviction":
            raise SetupError("bad_setting", "It may drop queued work. Set its maxmemory-policy to noeviction.")
        if not workers:
            raise Note("It answers, but no worker with this profile is running. Start `pixrinse worker`.")
        return f"Version {info['redis_version']}; workers with this profile: {workers}"
