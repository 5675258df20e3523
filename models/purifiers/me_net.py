"""ME-Net's preprocessing (Yang et al., 2019): drop pixels at random, and rebuild the image as a low-rank matrix."""

from statistics import NormalDist
from typing import Annotated

import torch
from pydantic import Field, PositiveInt, validate_call
from torch import Tensor

from pixrinse.models.purifiers.base import Purifier

ITERATIONS = 8


class MeNet(Purifier):
    """The classifier is not trained on the results, as it is in the paper."""

    exact_gradient = False  # An eigenvector's gradient is unstable, so the subspace counts as a constant.

    @validate_call
    def __init__(
        self, input_size: int, *, keep: Annotated[float, Field(gt=0, lt=1)] = 0.8, rank: PositiveInt = 48
    ) -> None:
        super().__init__(input_size)
        self.noise_shape = (input_size, 3 * input_size)
        self.random = True
        self.threshold = NormalDist().inv_cdf(keep)
        self.rank = rank

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        matrix = torch.cat(images.unbind(1), 2)  # The three channels, side by side.
        estimate = matrix.mean(1, keepdim=True).expand_as(matrix)
        for done in range(1, ITERATIONS + 1):  # A rank that grows slowly cannot fit the holes.
            filled = matrix.where(noise < self.threshold, estimate)
            rank = max(1, self.rank * done // ITERATIONS)
            basis = torch.linalg.eigh((filled @ filled.mT).detach().double()).eigenvectors[..., -rank:].float()
            estimate = basis @ (basis.mT @ filled)
        return torch.stack(estimate.chunk(3, 2), 1).clamp(0, 1)
