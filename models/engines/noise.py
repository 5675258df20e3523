"""A purifier's noise: fixed for one image, and unpredictable without the secret."""

import hmac
import math

import numpy as np
from numpy.typing import NDArray

from pixrinse.models.images import Pixels

Floats = NDArray[np.float32]


def noise_seed(pixels: Pixels, secret: str) -> int:
    """The pixels are hashed, not the file, so saving an image again in another container gives no new draw."""
    return int.from_bytes(hmac.digest(secret.encode(), pixels.tobytes(), "sha256"))


def derived_seed(seed: int, purpose: str) -> int:
    """A seed whose noise says nothing of that of `seed`."""
    return int.from_bytes(hmac.digest(seed_words(seed).tobytes(), purpose.encode(), "sha256"))


def seed_words(seed: int) -> NDArray[np.uint64]:
    return np.frombuffer((seed % 2**256).to_bytes(32, "little"), "<u8")


def draw_noise(seed: int, shape: tuple[int, ...]) -> Floats:
    """Standard normals, from Philox and the Box-Muller transform. engines/philox.py draws the same ones on a GPU.

    Half of the seed is the key, and half starts the counter. Each 64-bit word gives two normals. Its size sets their
    radius, which reaches past nine deviations, and its lowest 24 bits set their angle.
    """
    count, (*key, third, fourth) = math.prod(shape), seed_words(seed)
    philox = np.random.Philox(key=np.array(key), counter=np.array([0, 0, third, fourth], np.uint64))
    words = philox.random_raw(-(-count // 2))
    angle = (words.astype(np.int32) & 0xFFFFFF).astype(np.float32) * np.float32(math.tau / 2**24)
    uniform = ((words >> 1).view(np.int64).astype(np.float32) + 0.5) * np.float32(2**-63)
    radius = np.sqrt(-2 * np.log(uniform))
    noise: Floats = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1)
    return noise.ravel()[:count].reshape(shape)
