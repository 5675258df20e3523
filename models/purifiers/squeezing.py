"""Feature squeezing (Xu et al., 2018): fewer bits, then a 3x3 median."""

from typing import Annotated

from pydantic import Field, validate_call
from torch import Tensor
from torch.nn import functional as F

from pixrinse.models.purifiers.base import Purifier, round_through


class FeatureSqueezing(Purifier):
    exact_gradient = False

    @validate_call
    def __init__(self, input_size: int, *, bits: Annotated[int, Field(ge=1, le=8)] = 5) -> None:
        super().__init__(input_size)
        self.levels = 2**bits - 1

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        # Rounding keeps order, so taking the median first gives the same image, and a gradient with fewer ties.
        windows = F.pad(images, [1] * 4, "reflect").unfold(2, 3, 1).unfold(3, 3, 1)
        squeezed: Tensor = round_through(windows.flatten(4).median(4).values * self.levels) / self.levels
        return squeezed
