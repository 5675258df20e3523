"""A purifier's noise: fixed for one image, and unpredictable without the secret."""

import hmac

import numpy as np
from numpy.typing import NDArray

from pixrinse.models.images import Pixels

Floats = NDArray[np.float32]


def noise_seed(pixels: Pixels, secret: str) -> int:
    """The pixels are hashed, not the file, so saving an image again in another container gives no new draw."""
    return int.from_bytes(hmac.digest(secret.encode(), pixels.tobytes(), "sha256"))


def draw_noise(seed: int, shape: tuple[int, ...]) -> Floats:
    return np.random.Generator(np.random.SFC64(seed)).standard_normal(shape, dtype=np.float32)
