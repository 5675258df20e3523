"""What every purifier is."""

from torch import Tensor, nn


class Purifier(nn.Module):
    """Maps (N, 3, S, S) in [0, 1] to (N, 3, size, size) in [0, 1]. This base class changes nothing.

    `noise` is standard normal, of shape (N, *noise_shape). As it is an argument, `forward` is deterministic, and
    one module serves for inference, attack gradients, training and export.
    """

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.size = input_size
        self.noise_shape: tuple[int, ...] = (0,)
        self.mirror = False  # Whether the output is flipped left to right.

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        return images
