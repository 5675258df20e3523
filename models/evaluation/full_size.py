"""Attacks a file at its own size, through the resize, as someone would who can upload what they like."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from pixrinse.models.attacks.victim import Goal, Victim
from pixrinse.models.evaluation.attacker import attack_branches
from pixrinse.models.evaluation.budget import within_budget
from pixrinse.models.evaluation.spec import AttackSpec
from pixrinse.models.geometry import Geometry, kept_span
from pixrinse.models.images import Pixels, decode_bounded, decode_whole, encode_png
from pixrinse.models.tensors import to_images, to_pixels

MAX_SIDE = 2048  # A larger photo is scaled down first, which bounds the attack's memory.


class Crafted(NamedTuple):
    pixels: Pixels  # What the defence gets.
    linf: list[float]  # The size of each perturbation, in the image that the attacker made.
    l2: list[float]


def measured(clean: Pixels, attacked: Pixels) -> Crafted:
    delta = (attacked.astype(float) - clean).reshape(len(clean), -1) / 255
    return Crafted(attacked, np.abs(delta).max(1).tolist(), np.linalg.norm(delta, axis=1).tolist())


@dataclass(frozen=True)
class Files:
    """The way to a job's files, by an image's position in the selection."""

    original: Callable[[int], bytes]
    keep: Callable[[int, int, bytes], None]  # Takes the step, the position and the attacked file.


@dataclass(frozen=True)
class Uploader:
    """Attacks one image at a time, as their sizes differ. `victim` and `branches` take the classifier's square."""

    attack: AttackSpec
    victim: Victim
    branches: list[Victim]
    geometry: Geometry
    files: Files

    def craft(self, step: int, positions: range, goal: Goal) -> Crafted:
        """Saves each attacked image as a PNG, and gives what the service's decoder makes of that file."""
        squares, linf, l2 = [], [], []
        for place, position in enumerate(positions):
            clean = decode_whole(self.files.original(position), MAX_SIDE)[None]
            whole = measured(clean, self._attacked(clean, replace(goal, labels=goal.labels[place : place + 1])))
            upload = encode_png(whole.pixels[0])
            self.files.keep(step, position, upload)
            squares.append(decode_bounded(upload, self.geometry))
            linf += whole.linf
            l2 += whole.l2
        return Crafted(np.stack(squares), linf, l2)

    def _attacked(self, clean: Pixels, goal: Goal) -> Pixels:
        image = to_images(torch.tensor(clean, device=goal.labels.device))
        resize = resizer(image.shape[-1], image.shape[-2], self.geometry, image.device)

        def resizing(victim: Victim) -> Victim:
            return replace(victim, model=lambda images: victim.model(resize(images)))

        branches = [resizing(branch) for branch in self.branches]
        attacked = attack_branches(self.attack, branches, resizing(self.victim), image, goal)
        return to_pixels(within_budget(image, attacked.detach(), self.attack.norm, self.attack.epsilon))


def resizer(width: int, height: int, geometry: Geometry, device: torch.device) -> Callable[[Tensor], Tensor]:
    """The decoder's resize and crop, with a gradient: (N, 3, height, width) to (N, 3, size, size)."""
    size = geometry.size
    if (width, height) == (size, size):
        return lambda images: images
    across = _weights(width, (width, height), geometry).to(device)
    down = _weights(height, (width, height), geometry).to(device).T
    fill = torch.tensor(geometry.fill, device=device).view(3, 1, 1) / 255
    spare_rows, spare_columns = size - down.shape[0], size - across.shape[1]
    top, left = spare_rows // 2, spare_columns // 2

    def resize(images: Tensor) -> Tensor:
        kept = (down @ images @ across).clamp(0, 1)
        return F.pad(kept - fill, (left, spare_columns - left, top, spare_rows - top)) + fill

    return resize


def _weights(side: int, extent: tuple[int, int], geometry: Geometry) -> Tensor:
    """(side, pixels kept). Resampling is linear, so Pillow gives its own weights when it resamples the identity."""
    start, end, pixels = kept_span(side, extent, geometry)
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    box = (start, 0, end, side)
    resampled = identity.resize((pixels, side), Image.Resampling[geometry.interpolation.upper()], box, reducing_gap=3.0)
    return torch.tensor(np.asarray(resampled))
