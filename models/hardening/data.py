"""The images that hardening uses."""

from dataclasses import dataclass

import numpy as np
import torch

from pixrinse.models.datasets.labelled import Labelled
from pixrinse.models.errors import CallerError
from pixrinse.models.hardening.options import HardeningOptions
from pixrinse.models.tensors import best_device
from pixrinse.models.training.supervised import Examples

MAX_HELD_OUT = 2000
LEAST_HELD_OUT = 2


@dataclass(frozen=True)
class Data:
    """A dataset in three parts that share no image."""

    images: Labelled
    training: Examples
    watched: Examples  # They choose among checkpoints.
    scored: Examples  # For the closing tables.

    @classmethod
    def of(cls, images: Labelled, options: HardeningOptions, mirror: bool) -> Data:
        if len(images.labels) < 2 * LEAST_HELD_OUT:
            raise CallerError("no_images", "Hardening needs at least four images, and wants hundreds of each class.")
        rng = np.random.default_rng(options.seed)
        wanted = min(round(options.holdout * len(images.labels)), MAX_HELD_OUT)
        held, training = np.split(rng.permutation(len(images.labels)), [max(wanted, LEAST_HELD_OUT)])
        parts = [training, *np.array_split(held, 2)]
        return cls(images, *(Examples.of(images, torch.from_numpy(rows), best_device(), mirror) for rows in parts))
