"""A frozen classifier that takes pixels, whichever library made its network."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixrinse.models.errors import SetupError
from pixrinse.models.networks.folding import fold_batch_norms
from pixrinse.models.system.messages import one_line

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
LUMA = (0.299, 0.587, 0.114)  # As Pillow and OpenCV make grey.
STAGES = 3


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
        *,
        channels: str = "rgb",
        probabilities: bool = False,
        plain: bool = False,
    ) -> None:
        """Wraps a network. What is left out comes from its timm configuration, if it has one.

        With `size`, the input is resized to that. `mean` and `std` are in the order of `channels`: rgb, bgr or grey.
        A `plain` network always runs in float32 and the usual memory layout, as its code may assume both.
        """
        super().__init__()
        config = getattr(network, "pretrained_cfg", {})
        self.network = network
        self.size: int | None = size or (config["input_size"][-1] if config.get("fixed_input_size") else None)
        self.classes: int = getattr(network, "num_classes", 0)  # `check_size` counts them for any network.
        self.channels = channels
        self.probabilities = probabilities
        self.plain = plain
        self.dtype = torch.float32
        self.layout = torch.contiguous_format if plain else torch.channels_last
        grey = channels == "grey"
        mean = mean or ((0.0,) if grey else config.get("mean", IMAGENET_MEAN))
        std = std or ((1.0,) if grey else config.get("std", IMAGENET_STD))
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(1, -1, 1, 1))
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return self._logits(self.network(self._prepare(images)))

    def features(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits, and the feature maps of up to three of the last stages."""
        if hasattr(self.network, "forward_intermediates"):
            last, stages = self.network.forward_intermediates(self._prepare(images), indices=STAGES)
            return self._logits(self.network.forward_head(last)), stages
        if getattr(self.network, "fixed_batch", None):  # Its layers never see the whole batch.
            return self(images), []
        by_resolution: dict[tuple[int, int], Tensor] = {}

        def keep_last(module: nn.Module, inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor) and output.ndim in (3, 4):
                maps = output if output.ndim == 4 else output.transpose(1, 2)[..., None]  # Tokens become a column.
                if output.is_floating_point() and len(maps) == len(images) and maps.shape[2] > 1:
                    by_resolution[output.ndim, maps.shape[2]] = maps

        hooks = [module.register_forward_hook(keep_last) for module in self.network.modules()]
        try:
            return self(images), list(by_resolution.values())[-STAGES:]
        finally:
            for hook in hooks:
                hook.remove()

    def check_size(self, size: int) -> None:
        """Refuses a size that the network cannot take, and counts its classes."""
        try:
            logits = self(torch.zeros(1, 3, size, size, device=self.mean.device))
        except (RuntimeError, AssertionError, ValueError) as error:
            reason = one_line(error)
            raise SetupError("bad_profile", f"The classifier cannot take images of {size} pixels: {reason}") from error
        if len(logits) != 1:
            raise SetupError(
                "bad_profile", f"The classifier gives {len(logits)} answers for an image of {size} pixels."
            )
        self.classes = logits.shape[1]

    def accelerate(self, device: torch.device, dtype: torch.dtype) -> Self:
        """Makes the same function cheaper to run: folds batch norms, goes channels-last, and narrows the type."""
        fold_batch_norms(self.network)
        if not self.plain:
            self.network.to(dtype=dtype, memory_format=self.layout)
            self.dtype = dtype
        return self.to(device).requires_grad_(False)

    def _prepare(self, images: Tensor) -> Tensor:
        side = int(images.shape[-1])
        if self.size and side != self.size:
            images = F.interpolate(images, (self.size, self.size), mode="bilinear", antialias=side > self.size)
        if self.channels != "rgb":
            red, green, blue = images.split(1, dim=1)
            if self.channels == "bgr":
                images = torch.cat([blue, green, red], 1)
            else:
                images = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
        return ((images - self.mean) / self.std).to(self.dtype).contiguous(memory_format=self.layout)

    def _logits(self, output: Any) -> Tensor:
        scores = getattr(output, "logits", output)  # transformers wraps them.
        if not isinstance(scores, Tensor):
            raise SetupError(
                "bad_profile", f"The network gives a {type(output).__name__}. It must give only its logits."
            )
        if scores.ndim > 2 and scores.shape[2:].numel() > 1:
            raise SetupError(
                "bad_profile", f"This is no classifier: an output has the shape {tuple(scores.shape[1:])}."
            )
        scores = scores.float().flatten(1) if scores.ndim > 1 else scores.float().view(-1, 1)
        if int(scores.shape[1]) == 1:  # One score decides between two classes, and favours the second.
            scores = torch.cat([1 - scores if self.probabilities else torch.zeros_like(scores), scores], 1)
        return scores.clamp(min=1e-30).log() if self.probabilities else scores
