"""JPEG compression with 4:2:0 chroma, in torch, so that the module that serves is the one attacked."""

import io
import math
from typing import Annotated

import torch
from PIL import Image, JpegImagePlugin
from pydantic import Field, validate_call
from torch import Tensor
from torch.nn import functional as F

from pixrinse.models.networks.wiener import mix_channels
from pixrinse.models.purifiers.base import Purifier, round_through

YCBCR = torch.tensor([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])


class Jpeg(Purifier):
    exact_gradient = False

    tables: Tensor
    cosines: Tensor
    ycbcr: Tensor

    @validate_call
    def __init__(self, input_size: int, *, quality: Annotated[int, Field(ge=1, le=100)] = 50) -> None:
        super().__init__(input_size)
        sample = io.BytesIO()  # libjpeg knows the standard tables, and how quality scales them.
        Image.new("RGB", (8, 8)).save(sample, "JPEG", quality=quality)
        sample.seek(0)
        tables = JpegImagePlugin.JpegImageFile(sample).quantization
        index = torch.arange(8.0)
        cosines = F.normalize(torch.cos(math.pi / 8 * index[:, None] * (index + 0.5)), dim=1)
        self.register_buffer("tables", torch.tensor([tables[0], tables[1]]).view(2, 8, 8) / 255, persistent=False)
        self.register_buffer("cosines", cosines, persistent=False)
        self.register_buffer("ycbcr", YCBCR.clone(), persistent=False)

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        margin = -self.size % 16
        channels = mix_channels(self.ycbcr, F.pad(images, (0, margin, 0, margin), "replicate") - 128 / 255)
        luma = self._quantise(channels[:, :1], self.tables[0])
        chroma = self._quantise(F.avg_pool2d(channels[:, 1:], 2), self.tables[1])
        channels = torch.cat([luma, F.interpolate(chroma, scale_factor=2.0, mode="bilinear")], 1)
        return (mix_channels(self.ycbcr.inverse(), channels) + 128 / 255)[..., : self.size, : self.size].clamp(0, 1)

    def _quantise(self, planes: Tensor, table: Tensor) -> Tensor:
        blocks = planes.unfold(2, 8, 8).unfold(3, 8, 8)  # (N, C, rows, columns, 8, 8)
        spectrum = round_through(self.cosines @ blocks @ self.cosines.T / table) * table
        return (self.cosines.T @ spectrum @ self.cosines).transpose(3, 4).reshape(planes.shape)
