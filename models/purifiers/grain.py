"""How much an image looks as if it had been perturbed.

Cameras and codecs leave almost no pixel-to-pixel detail on the green-magenta axis, and most attacks put a lot there.
One that is grey or smooth shows none, so the lack of grain may lower the noise but must never switch it off.
"""

from torch import Tensor

CAP = 1.5 / 255  # So that a few sharp edges count for little.
PHOTO, ATTACK = 0.65 / 255, 1.0 / 255  # Most reduced photos are under the first, and PGD at 4/255 is over the second.


def grain(images: Tensor) -> Tensor:
    """From 0, for none, to 1, of shape (N, 1, 1, 1)."""
    side = images.shape[-1] // 2 * 2
    red, green, blue = images[..., :side, :side].unbind(1)
    colour = (2 * green - red - blue) / 6**0.5
    rows = colour[:, ::2] - colour[:, 1::2]
    detail = ((rows[..., ::2] - rows[..., 1::2]) / 2).abs().clamp(max=CAP).mean((1, 2))
    return ((detail - PHOTO) / (ATTACK - PHOTO)).clamp(0, 1).view(-1, 1, 1, 1)
