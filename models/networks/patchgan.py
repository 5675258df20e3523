"""Pix2Pix's discriminator."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class PatchGAN(nn.Module):
    """Four blocks that score each patch of a candidate, given the generator's input: 1 is real, 0 is generated."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise([6, width, 2 * width, 4 * width, 8 * width]):
            convolution = nn.Conv2d(inputs, outputs, 4, stride=2, padding=1, bias=False)
            self.layers.extend([convolution, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2, inplace=True)])
        self.layers.append(nn.Conv2d(8 * width, 1, 3, padding=1))

    def forward(self, source: Tensor, candidate: Tensor) -> Tensor:
        scores: Tensor = self.layers(torch.cat([source, candidate], 1).contiguous(memory_format=torch.channels_last))
        return scores.float()
