"""The front of a hardened classifier, which needs no purifying: at most, a reduction to the size that it learnt at."""

from pydantic import PositiveInt, validate_call
from torch import Tensor
from torch.nn import functional as F

from pixrinse.models.purifiers.base import Purifier


class Resize(Purifier):
    """Each output pixel is a mean of input pixels, so a change to the image is no larger after it than before."""

    tunable = True

    @validate_call
    def __init__(self, input_size: int, *, size: PositiveInt | None = None) -> None:
        super().__init__(size or input_size)

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        return self.target(images)

    def target(self, clean: Tensor) -> Tensor:
        side = int(clean.shape[-1])
        if side == self.size:
            return clean
        return F.interpolate(clean, (self.size, self.size), mode="bilinear", antialias=side > self.size)
