"""The classifier that is adapted to purified images: IDP's last step."""

import copy
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.networks.folding import fold_batch_norms

NORMS = (nn.BatchNorm2d, nn.LayerNorm, nn.GroupNorm)


class Student:
    """Every norm's scale and shift can change, and so can the first `budget` weights of the convolutions.

    For ResNet-50, 1.5 million are its stem and first two stages: those that meet the noise, and few enough to ship.
    """

    def __init__(self, stock: Classifier, budget: int, dtype: torch.dtype = torch.float32) -> None:
        self.classifier = copy.deepcopy(stock).to(memory_format=stock.layout)
        network = self.classifier.network
        self.weights: dict[str, Tensor] = {}  # By their names in the stock network.
        for name, module in network.named_modules():
            if isinstance(module, nn.Conv2d):
                budget -= module.weight.numel()
            if isinstance(module, NORMS) or (isinstance(module, nn.Conv2d) and budget >= 0):
                self.weights |= {key: weight.requires_grad_() for key, weight in module.named_parameters(name)}
            elif isinstance(module, nn.Conv2d) and not stock.plain:
                module.to(dtype)  # Once, where autocast would do it at every step.
        fold_batch_norms(network, _fold_if_trained)

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        """A convolution's rate follows the size of its weights, which the batch norm after it leaves arbitrary."""
        groups = defaultdict(list)
        for weight in self.weights.values():
            octave = weight.detach().square().mean().sqrt().clamp(min=1e-3).log2().round() if weight.ndim > 1 else 0
            groups[int(octave)].append(weight)
        return [{"params": group, "peak": rate * 2**octave, "weight_decay": 0} for octave, group in groups.items()]


def _fold_if_trained(convolution: Any, norm: Any) -> nn.Module | None:
    """Folded into a frozen convolution, a norm would need that convolution's weight gradient."""
    foldable = convolution.weight.requires_grad and norm.affine and convolution.padding_mode == "zeros"
    return _Folded(convolution, norm) if foldable else None


class _Folded(nn.Module):
    """A convolution and the batch norm after it. Folding them at every call saves passes over the activations."""

    def __init__(self, convolution: Any, norm: Any) -> None:
        super().__init__()
        self.convolution, self.norm = convolution, norm
        self.register_buffer("gain", (norm.running_var + norm.eps).rsqrt())

    def forward(self, x: Tensor) -> Tensor:
        c, scale = self.convolution, self.norm.weight * self.get_buffer("gain")
        mean = self.norm.running_mean if c.bias is None else self.norm.running_mean - c.bias
        bias = torch.addcmul(self.norm.bias, mean, scale, value=-1)
        return F.conv2d(x, c.weight * scale.view(-1, 1, 1, 1), bias, c.stride, c.padding, c.dilation, c.groups)
