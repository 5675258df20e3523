"""Every setting, read once from PIXRINSE_* environment variables and passed down."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, IPvAnyNetwork, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from pixrinse.models.errors import SetupError, explain
from pixrinse.models.profile import Profile
from pixrinse.workers.store.files import Store

CommaSeparated = Annotated[list[str], NoDecode]


class Settings(BaseSettings):
    """docs/settings.md says what each one means."""

    model_config = SettingsConfigDict(env_prefix="PIXRINSE_", env_ignore_empty=True, frozen=True)

    home: Path = Path("~/.pixrinse")
    profile: str = "default"
    redis_url: str | None = Field(None, repr=False, pattern=r"^(redis|rediss|unix)://")
    store_url: str | None = Field(None, repr=False)

    admin_token: str | None = Field(None, repr=False)
    api_keys: CommaSeparated = Field([], repr=False)
    secret: str | None = Field(None, repr=False)
    allow_anonymous: bool = False
    allowed_purifiers: CommaSeparated = []
    trusted_proxies: Annotated[list[IPvAnyNetwork], NoDecode] = []
    rate_limit: PositiveInt | None = None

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

    @field_validator("api_keys", "allowed_purifiers", "worker_purifiers", "trusted_proxies", mode="before")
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
        profile = Profile(self.profile)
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


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        raise SetupError("bad_setting", f"A PIXRINSE_* setting is not valid. {explain(error)}") from None
