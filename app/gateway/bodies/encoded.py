"""Images that arrive as base64, in JSON."""

import base64
import binascii
import codecs
import re

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pixrinse.models.errors import CallerError, explain

DATA_URL = re.compile(rb"\s*data:[^,]{0,256},", re.IGNORECASE)
JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s{0,256}\{")  # No image format starts like this.
URL_SAFE = bytes.maketrans(b"-_", b"+/")
IGNORED = b" \t\r\n"
MAX_OTHER_VALUES = 256
SHAPE = 'JSON holds {"image": "BASE64"}, or for a batch {"images": ["BASE64", ...]}.'


class Encoded(BaseModel):
    model_config = ConfigDict(extra="allow")

    image: str | None = None
    images: list[str] | None = Field(None, fail_fast=True)


def from_base64(text: str | bytes) -> bytes:
    """Reads base64 that is plain or URL-safe, padded or not, wrapped in lines, or in a `data:` URL."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    if prefix := DATA_URL.match(data):
        data = data[prefix.end() :]
    data = data.translate(URL_SAFE, IGNORED).rstrip(b"=")
    try:
        return base64.b64decode(data + b"=" * (-len(data) % 4), validate=True)
    except binascii.Error:
        raise CallerError(
            "bad_base64", "The image is not valid base64. Send the file's own bytes: no address or path is fetched."
        ) from None


def is_json(body: bytes) -> bool:
    return bool(JSON_OBJECT.match(body))


def read_json(body: bytes, limit: int) -> tuple[list[str], list[str]]:
    """The base64 of each image, and the names of the other members."""
    # Parsed, many small values take far more memory than their text. A data URL has a comma of its own.
    if sum(map(body.count, (b",", b"[", b"{"))) > 2 * limit + MAX_OTHER_VALUES:
        raise CallerError("too_many_files", f"The JSON has too many values: this call takes at most {limit} images.")
    try:
        encoded = Encoded.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        raise CallerError("bad_request", f"{explain(error)}. {SHAPE}") from None
    if encoded.image is not None and encoded.images is not None:
        raise CallerError("bad_request", f"There is both `image` and `images`. {SHAPE}")
    texts = encoded.images if encoded.image is None else [encoded.image]
    if not texts:
        raise CallerError("missing_file", f"There is no image. {SHAPE}")
    return texts, list(encoded.model_extra or ())
