"""What a user can ask of hardening."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class HardeningOptions:
    """What is None is chosen to suit the data and the device."""

    epsilon: float
    model: str | None = None  # A timm model to start from, in place of the profile's classifier.
    robust: Path | None = None  # A profile whose classifier is hardened already.
    purifier: str | None = None  # One of the profile's, to train through.
    dial: float = 0
    size: int | None = None  # What the hardened classifier sees.
    steps: int | None = None  # Of the attack that it trains against.
    batch: int | None = None
    rate: float | None = None
    holdout: float = 0.1
    mirror: bool | None = None
    seed: int = 0
