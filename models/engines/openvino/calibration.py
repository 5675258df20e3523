"""Images that set int8 ranges. They are made from the sample photos, so tuning needs no data from the user."""

import random
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from pixrinse.models.geometry import Geometry
from pixrinse.models.images import Pixels, decode
from pixrinse.models.tensors import to_images, to_pixels

SAMPLES = Path(__file__).parents[2] / "samples"
COUNT = 20


def calibration_pixels(size: int) -> Pixels:
    """Crops at many scales, half of them recoloured, to reach more of the networks' range than four photos do."""
    rng = random.Random(0)
    geometry = Geometry(size=2 * size, resize=2 * size)
    photos = [
        to_images(torch.from_numpy(decode(p.read_bytes(), geometry))[None]) for p in sorted(SAMPLES.glob("*.jpg"))
    ]
    crops = torch.cat([_vary(photos[index % len(photos)], size, rng) for index in range(COUNT)])
    # A third get the grain of an attack.
    crops[2::3] += torch.randn(crops[2::3].shape, generator=torch.Generator().manual_seed(0)).sign() * 6 / 255
    return to_pixels(crops)


def _vary(photo: Tensor, size: int, rng: random.Random) -> Tensor:
    side = rng.randint(size, 2 * size)
    top, left = (rng.randint(0, 2 * size - side) for _ in range(2))
    crop = F.interpolate(photo[..., top : top + side, left : left + side], size, mode="bicubic", antialias=True)
    if rng.random() < 0.5:
        crop = (crop[:, rng.sample(range(3), 3)] - 0.5) * rng.uniform(0.8, 1.8) + 0.5
    return crop
