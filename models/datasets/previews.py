"""Images that a page can show without fetching anything."""

import base64
import io

from PIL import Image

from pixrinse.models.images import Pixels


def jpeg_url(pixels: Pixels, max_side: int | None = None) -> str:
    """A data URL."""
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    if max_side:
        image.thumbnail((max_side, max_side))
    image.save(buffer, "JPEG", quality=90, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
