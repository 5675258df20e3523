"""A frozen timm classifier that takes pixels."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from pixrinse.models.errors import SetupError
from pixrinse.models.networks.folding import foldable


class Classifier(nn.Module):
    """(N, 3, H, W) in [0, 1] to logits. It normalises inside, so every epsilon and sigma is in pixel units."""

    network: Any
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: Any,
        size: int | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
    ) -> None:
        """Wraps a timm network, by default with its own normalisation. With `size`, it resizes its input to that."""
        super().__init__()
        self.network = network
        config = self.network.pretrained_cfg
        self.size: int | None = size or (config["input_size"][-1] if config.get("fixed_input_size") else None)
        self.classes: int = self.network.num_classes
        self.dtype = torch.float32
        self.register_buffer("mean", torch.tensor(mean or config["mean"]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(std or config["std"]).view(1, 3, 1, 1))
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network(self._normalise(images))
        return logits.float()

    def features(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits, and the feature maps of the last three stages."""
        last, stages = self.network.forward_intermediates(self._normalise(images), indices=3)
        return self.network.forward_head(last).float(), stages

    def check_size(self, size: int) -> None:
        try:
            self(torch.zeros(1, 3, size, size, device=self.mean.device))
        except (RuntimeError, AssertionError, ValueError) as error:
            reason = " ".join(str(error).split())[:300]
            raise SetupError("bad_profile", f"The classifier cannot take images of {size} pixels: {reason}") from error

    def accelerate(self, device: torch.device, dtype: torch.dtype) -> Self:
        """Make the same function cheaper to differentiate: fold batch norms, go channels-last, narrow the type."""
        for convolution, norm in foldable(self.network):
            folded = fuse_conv_bn_eval(self.network.get_submodule(convolution), self.network.get_submodule(norm))
            self.network.set_submodule(convolution, folded)
            self.network.set_submodule(norm, nn.Identity())
        self.network.to(dtype=dtype, memory_format=torch.channels_last)
        self.dtype = dtype
        return self.to(device).requires_grad_(False)

    def _normalise(self, images: Tensor) -> Tensor:
        if self.size and (side := int(images.shape[-1])) != self.size:
            images = F.interpolate(images, (self.size, self.size), mode="bilinear", antialias=side > self.size)
        return ((images - self.mean) / self.std).to(self.dtype).contiguous(memory_format=torch.channels_last)
