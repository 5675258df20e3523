"""A classifier for small grey images, such as digits."""

import torch
from torch import Tensor, nn

# The channels and stride of each convolution.
LAYERS = ((16, 1), (32, 2), (32, 1), (64, 2))
HIDDEN = 128


class SmallCnn(nn.Module):
    """At 28 pixels it costs a sixth of a ResNet-18, whose pretraining on photos is of little use there."""

    def __init__(self, size: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential()
        channels = 1
        for width, stride in LAYERS:
            self.features.append(nn.Conv2d(channels, width, 2 + stride, stride, padding=1, bias=False))
            self.features.append(nn.BatchNorm2d(width))
            self.features.append(nn.ReLU(inplace=True))
            channels = width
            size //= stride
        self.head = nn.Sequential(nn.Linear(channels * size * size, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, classes))

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(torch.flatten(self.features(images), 1))
        return logits
