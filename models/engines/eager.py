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


class EagerEngine(Engine):
    def __init__(self, profile: Profile, threads: int | None = None) -> None:
        self.device = best_device(threads)
        self.name = f"torch fp32 {self.device.type}"
        self.streams = 1
        self.batch_size = 64 if self.device.type == "cuda" else 8
        self.classifier = load_classifier(profile).accelerate(self.device, torch.float32)
        self.purifiers = {name: load_purifier(profile, name).to(self.device) for name in profile.manifest.purifiers}
        self.traits = {name: Traits(module.noise_shape, module.mirror) for name, module in self.purifiers.items()}

    def _purify(self, purifier: str, pixels: Pixels, noise: Floats) -> Tensor:
        images = to_images(torch.from_numpy(pixels).to(self.device))
        purified: Tensor = self.purifiers[purifier](images, torch.from_numpy(noise).to(self.device))
        return purified

    def _classify(self, purifier: str, images: Tensor) -> Tensor:
        logits: Tensor = self.classifier(images)
        return logits

    def _array(self, values: Tensor) -> Floats:
        return values.cpu().numpy()
