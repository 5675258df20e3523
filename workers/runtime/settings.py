"""Every setting, read once from PIXRINSE_* environment variables and passed down."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field, IPvAnyNetwork, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from pixrinse.models.errors import SetupError, explain
from pixrinse.models.profile import Profile
from pixrinse.workers.runtime.environment import PREFIX, refuse_unknown_variables
from pixrinse.workers.store.files import Store

CommaSeparated = Annotated[list[str], NoDecode]

ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+")


class Settings(BaseSettings):
    """docs/settings.md says what each one means."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True)

    home: Path = Path("~/.pixrinse")
    profile: str = "default"
    redis_url: str | None = Field(None, repr=False, pattern=r"^(redis|rediss|unix)://")
    store_url: str | None = Field(None, repr=False)

    admin_token: str | None = Field(None, repr=False)
    api_keys: CommaSeparated = Field([], repr=False)
    api_keys_file: Path | None = None
    secret: str | None = Field(None, repr=False)
    allow_anonymous: bool = False
    allowed_purifiers: CommaSeparated = []
    trusted_proxies: Annotated[list[IPvAnyNetwork], NoDecode] = []
    cors_origins: CommaSeparated = []
    rate_limit: PositiveInt | None = None
    guard: bool = True
    probe_limit: NonNegativeInt | None = None

    max_upload_mb: PositiveInt = 128
    max_dataset_mb: PositiveInt = 4096
    max_batch_files: PositiveInt = 256
    max_certify_samples: PositiveInt = 1000
    queue_size: PositiveInt = 256
    timeout_s: PositiveFloat = 30
    upload_timeout_s: PositiveFloat = 120
    drain_s: NonNegativeInt | None = None

    log_format: Literal["text", "json"] = "text"
    log_requests: bool | None = None
    pulse_file: Path | None = None

    engine: Literal["auto", "openvino", "torch"] = "auto"
    precision: Literal["auto", "int8", "fp16", "bf16", "fp32"] = "auto"
    threads: PositiveInt | None = None
    worker_purifiers: CommaSeparated = []

    @field_validator(
        "api_keys", "allowed_purifiers", "worker_purifiers", "trusted_proxies", "cors_origins", mode="before"
    )
    @classmethod
    def _split(cls, value: str | list[str]) -> list[str]:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("admin_token", "secret")
    @classmethod
    def _strip(cls, value: str | None) -> str | None:
        """Secrets mounted from files often end in a newline."""
        return (value or "").strip() or None

    @field_validator("home")
    @classmethod
    def _expand(cls, value: Path) -> Path:
        return value.expanduser().resolve()

    @field_validator("redis_url")
    @classmethod
    def _check_redis_url(cls, value: str | None) -> str | None:
        """Refuses a URL whose password would be read as its host or port, which errors then quote."""
        url = (value or "").strip()
        if url and not _is_well_formed(url):
            raise ValueError("PIXRINSE_REDIS_URL is malformed. Percent-encode its password: write / as %2F")
        return url or None

    @field_validator("cors_origins")
    @classmethod
    def _as_browsers_write_them(cls, values: list[str]) -> list[str]:
        origins = []
        for value in values:
            origin = value.lower().removesuffix("/")
            if not ORIGIN.fullmatch(origin):
                raise ValueError("an origin is a scheme and a host with no path, such as https://app.example.com, or *")
            origins.append(origin.removesuffix(":443" if origin.startswith("https:") else ":80"))
        return origins

    @property
    def requires_keys(self) -> bool:
        return bool(self.api_keys or self.api_keys_file)

    def require_redis(self) -> str:
        if not self.redis_url:
            raise SetupError(
                "bad_setting",
                "Set PIXRINSE_REDIS_URL, such as redis://localhost:6379. `pixrinse serve` needs no Redis.",
            )
        return self.redis_url

    def store(self) -> Store:
        return Store(self.store_url or str(self.home / "store"))

    def load_profile(self) -> Profile:
        profile = Profile(self.profile) if "profile" in self.model_fields_set else Profile()
        for setting, names in [("ALLOWED", self.allowed_purifiers), ("WORKER", self.worker_purifiers)]:
            if unknown := set(names) - set(profile.manifest.purifiers):
                raise SetupError(
                    "bad_setting",
                    f"PIXRINSE_{setting}_PURIFIERS names {', '.join(sorted(unknown))}, "
                    f"but the profile has only {', '.join(profile.manifest.purifiers)}.",
                )
        return profile

    def served_purifiers(self, profile: Profile) -> list[str]:
        """Those that a worker takes tasks for. One that needs a large download must be asked for."""
        enabled = (profile.manifest.default_purifier, *self.allowed_purifiers)
        purifiers = profile.manifest.purifiers
        return self.worker_purifiers or [name for name in purifiers if name in enabled or not purifiers[name].on_demand]


# PIXRINSE_TOKEN is the commands' --token.
VARIABLES = [PREFIX + name.upper() for name in [*Settings.model_fields, "token"]]


def _is_well_formed(url: str) -> bool:
    try:
        parts = urlsplit(url)
        _ = parts.port  # It raises unless the port is a number.
    except ValueError:
        return False
    if parts.scheme == "unix" and not parts.netloc:
        return True
    return "@" not in parts.path + parts.query + parts.fragment


def read_settings() -> Settings:
    """The settings in the environment, or a SetupError that quotes no value."""
    refuse_unknown_variables(os.environ, VARIABLES)
    try:
        return Settings()
    except ValidationError as error:
        raise SetupError("bad_setting", f"A PIXRINSE_* setting is not valid. {explain(error)}") from None
