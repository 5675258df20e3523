"""Images that arrive as arrays, at the Python client or over the inference protocol."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixrinse.models.errors import CallerError

CHANNELS = (1, 3, 4)


def array_pixels(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Grey, RGB or RGBA, with the channels first or last, to 8 bits with the channels last."""
    if array.ndim == 3 and array.shape[2] not in CHANNELS:
        array = array.transpose(1, 2, 0)
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in CHANNELS)):
        raise CallerError("bad_array", "An image has a height, a width, and 1, 3 or 4 channels, first or last.")
    if array.dtype != np.uint8:
        if array.dtype.kind != "f" or not (array.min() >= 0 and array.max() <= 1):
            raise CallerError(
                "ambiguous_range",
                "Pixels are uint8, or floats from 0 to 1. Do not normalise them: the classifier does that itself.",
            )
        array = (array.astype(np.float32, copy=False) * 255).round().astype(np.uint8)
    return array[..., 0] if array.shape[2:] == (1,) else array
