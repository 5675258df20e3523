"""Plain torch in float32, on CUDA or anything else."""

import torch
from torch import Tensor

from pixrinse.models.defence import load_classifier
from pixrinse.models.engines.base import Engine, Traits
from pixrinse.models.images import Pixels
from pixrinse.models.noise import Floats
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.tensors import best_device, to_images


class EagerPurifier:
    def __init__(self, profile: Profile, name: str, device: torch.device | str = "cpu") -> None:
        self.device = device
        self.module = load_purifier(profile, name).to(device)
        self.traits = Traits(self.module.noise_shape, self.module.mirror, self.module.strength)

    def __call__(self, pixels: Pixels, noise: Floats, strength: Floats) -> Tensor:
        images, *rest = (torch.from_numpy(values).to(self.device) for values in (pixels, noise, strength))
        return self.module.at_strength(to_images(images), *rest)


class EagerEngine(Engine):
    def __init__(self, profile: Profile, threads: int | None = None) -> None:
        device = best_device(threads)
        self.name = f"torch fp32 {device.type}"
        self.streams = 1
        self.batch_size = 64 if device.type == "cuda" else 8
        adapters = {name: profile.adapter(name) for name in profile.manifest.purifiers}
        loaded = {
            name: load_classifier(profile, name).accelerate(device, torch.float32) for name in {*adapters.values()}
        }
        self.classifiers = {name: loaded[adapter] for name, adapter in adapters.items()}
        self.purifiers = {name: EagerPurifier(profile, name, device) for name in profile.manifest.purifiers}

    def traits(self, purifier: str) -> Traits:
        return self.purifiers[purifier].traits

    def _purify(self, purifier: str, pixels: Pixels, noise: Floats, strength: Floats) -> Tensor:
        return self.purifiers[purifier](pixels, noise, strength)

    def _classify(self, purifier: str, images: Tensor) -> Tensor:
        logits: Tensor = self.classifiers[purifier](images)
        return logits

    def _array(self, values: Tensor) -> Floats:
        return values.cpu().numpy()
