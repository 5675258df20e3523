"""The calls that take images."""

from collections.abc import Iterable, Iterator
from typing import TypedDict, Unpack

from pixrinse.app.client.session import BUSY, Session, call
from pixrinse.app.client.uploads import Picture, image_bytes
from pixrinse.app.schemas import Batch, Certificate, Classification, Failure

BATCH_FILES = 32
BATCH_BYTES = 16 * 2**20


class PurifyOptions(TypedDict, total=False):
    purifier: str | None
    seed: int | None
    strength: float | None


class ClassifyOptions(PurifyOptions, total=False):
    top_k: int
    detect: bool | None


class CertifyOptions(TypedDict, total=False):
    purifier: str | None
    samples: int
    alpha: float


class InferenceCalls(Session):
    @call
    async def classify(self, image: Picture, **options: Unpack[ClassifyOptions]) -> Classification:
        """Purify an image, then classify it."""
        data = await self._blocking(image_bytes, image)
        return await self._ask(Classification, "POST", "/classify", content=data, params=options)

    @call
    async def classify_batch(
        self, images: Iterable[Picture], **options: Unpack[ClassifyOptions]
    ) -> list[Classification | Failure]:
        """Any number of images, in as many requests as they need. A bad image gets a `Failure` in its place."""
        results: list[Classification | Failure] = []
        groups = _groups(images)
        while group := await self._blocking(lambda: next(groups, None)):
            files = [("file", ("image", data)) for data in group]
            batch = await self._ask(Batch, "POST", "/classify/batch", files=files, params=options)
            for data, result in zip(group, batch.results, strict=True):
                if isinstance(result, Failure) and result.error.status in BUSY:  # Alone, it is told when to return.
                    result = await self._ask(Classification, "POST", "/classify", content=data, params=options)
                results.append(result)
        return results

    @call
    async def purify(self, image: Picture, **options: Unpack[PurifyOptions]) -> bytes:
        """The purified image, as a PNG."""
        data = await self._blocking(image_bytes, image)
        return (await self._request("POST", "/purify", content=data, params=options)).content

    @call
    async def certify(self, image: Picture, **options: Unpack[CertifyOptions]) -> Certificate:
        """A class, and an L2 radius within which no change to the image can alter it."""
        data = await self._blocking(image_bytes, image)
        return await self._ask(Certificate, "POST", "/certify", content=data, params=options)


def _groups(images: Iterable[Picture]) -> Iterator[list[bytes]]:
    group: list[bytes] = []
    for data in map(image_bytes, images):
        if group and (len(group) == BATCH_FILES or len(data) + sum(map(len, group)) > BATCH_BYTES):
            yield group
            group = []
        group.append(data)
    yield group
