"""Pix2Pix's generator, and the core of the diffusion denoiser."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class UNet(nn.Module):
    """Predicts a correction to an image whose sides are multiples of 8.

    No layer runs at full resolution, where a CPU would spend most of its time on memory traffic.
    """

    def __init__(self, width: int, inputs: int = 3) -> None:
        super().__init__()
        levels = list(pairwise([width, 2 * width, 4 * width]))
        self.stem = nn.Sequential(_layer(inputs, width, kernel=4, stride=2), _layer(width, width))
        self.down = nn.ModuleList(nn.Sequential(_layer(a, b, stride=2), _layer(b, b)) for a, b in levels)
        self.middle = nn.Sequential(_layer(4 * width, 4 * width), _layer(4 * width, 4 * width))
        self.narrow = nn.ModuleList(_layer(b, a, kernel=1) for a, b in reversed(levels))
        self.up = nn.ModuleList(_layer(a, a) for a, _ in reversed(levels))
        self.head = nn.Conv2d(width, 3 * 4, 3, padding=1)
        nn.init.zeros_(self.head.weight)  # Training starts from "change nothing".

    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(images)
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(x)
        x = x + self.middle(x)
        for narrow, up in zip(self.narrow, self.up, strict=True):
            x = up(F.interpolate(narrow(x), scale_factor=2.0) + skips.pop())
        return F.pixel_shuffle(self.head(x), 2)
