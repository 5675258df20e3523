"""The real diffusion purifier in front of a linear classifier, whose true robust radius is known."""

import json
import math
import time

import numpy as np
import torch

from pixrinse.models.engines.base import Engine, Traits
from pixrinse.models.loading.weightfiles import save_weights
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.diffusion import Diffusion
from pixrinse.models.tensors import to_images

SIZE, SIGMA = 8, 0.25


def grey(level):
    return np.full((SIZE, SIZE, 3), level, np.uint8)


def true_radius(level):
    """The L2 distance from a grey image to the plane of images with a mean of one half."""
    return abs(level / 255 - 0.5) * math.sqrt(3 * SIZE**2)


def write_profile(folder, size=SIZE, sigma=SIGMA, labels="dark\nlight", threshold=None):
    """Its denoiser is untrained, which leaves the Wiener filter: that is linear, and keeps an image's mean."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = Diffusion(size, sigma=sigma, width=1).state_dict()
    save_weights(folder / "weights.safetensors", {key: 0 * value for key, value in weights.items()}, {})
    (folder / "labels.txt").write_text(labels)
    diffusion = {"kind": "diffusion", "weights": "weights.safetensors", "settings": {"sigma": sigma, "width": 1}}
    manifest = {
        "format_version": 1,
        "classifier": "resnet18.a1_in1k",
        "labels": "labels.txt",
        "input": {"size": size, "resize": size},
        "purifiers": {
            "none": {"kind": "none"},
            "wiener": {"kind": "wiener"},
            "strong": diffusion | {"settings": {"sigma": 2 * sigma, "width": 1}},
            "diffusion": diffusion | {"detection_threshold": threshold},
        },
        "default_purifier": "wiener",
    }
    (folder / "profile.json").write_text(json.dumps(manifest))
    return Profile(folder)


class Linear(Engine):
    """Says whether an image's mean is over one half. A batch takes `seconds`, and `seconds_each` more an image."""

    name, streams, batch_size = "linear", 1, 256

    def __init__(self, profile, seconds=0, seconds_each=0):
        self.purifiers = {name: load_purifier(profile, name) for name in profile.manifest.purifiers}
        self.seconds, self.seconds_each = seconds, seconds_each
        self.batches = []

    def traits(self, purifier):
        return Traits(self.purifiers[purifier].noise_shape, mirror=False)

    def _purify(self, purifier, pixels, noise, strength):
        self.batches.append((purifier, len(pixels)))
        time.sleep(self.seconds + self.seconds_each * len(pixels))
        return self.purifiers[purifier](to_images(torch.tensor(pixels)), torch.tensor(noise)).numpy()

    def _classify(self, purifier, images):
        lead = 200 * (images.mean((1, 2, 3)) - 0.5)
        return np.stack([-lead, lead], 1)
