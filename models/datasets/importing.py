"""A dataset: its description, a file of decoded pixels, and a file of the images as they were uploaded."""

import zlib
from collections import Counter
from typing import IO, Literal

import numpy as np
from pydantic import BaseModel, Field

from pixrinse.models.datasets.classes import Classes
from pixrinse.models.datasets.contents import survey
from pixrinse.models.datasets.decoding import Decoded, OriginalFile, decode_images
from pixrinse.models.datasets.labelling import Labeller, no_images
from pixrinse.models.datasets.previews import jpeg_url
from pixrinse.models.datasets.records import ClassCount, DatasetInfo, Example, LabelOptions, Skipped
from pixrinse.models.datasets.sources import Source
from pixrinse.models.datasets.splits import wrapper
from pixrinse.models.geometry import Geometry
from pixrinse.models.profile import Profile

EXAMPLES = 6
THUMBNAIL_SIDE = 96


class Item(BaseModel):
    name: str
    label: int | None
    row: int  # Its place in the file of pixels.
    checksum: int | None = None  # The CRC-32 of its pixels.
    original: OriginalFile | None = None


class Dataset(BaseModel):
    format_version: Literal[1] = 1
    input: Geometry
    classes: str  # A hash of the class names that the labels index.
    items: list[Item] = Field(min_length=1)  # In order of name.
    skipped: list[Skipped]
    checksum: int | None = None  # Of the items.
    name: str | None = None
    label_source: str | None = None
    split: str | None = None
    examples: list[Example] = []
    expires: str | None = None

    @property
    def labelled(self) -> bool:
        return self.items[0].label is not None

    @property
    def has_originals(self) -> bool:
        return self.items[0].original is not None

    def items_checksum(self) -> int:
        checksum = 0
        for item in self.items:
            checksum = zlib.crc32(f"{item.name} {item.label} {item.row}\n".encode(), checksum)
        return checksum

    def describe(self, dataset_id: str, profile: Profile) -> DatasetInfo:
        counts = Counter(item.label for item in self.items if item.label is not None)
        same_classes = self.classes == profile.classes_hash
        return DatasetInfo(
            **{name: getattr(self, name) for name in ("name", "label_source", "split", "examples", "expires")},
            id=dataset_id,
            images=len(self.items),
            labelled=self.labelled,
            classes=[
                ClassCount(label=label, name=profile.labels[label] if same_classes else str(label), images=count)
                for label, count in counts.most_common()
            ],
            skipped=self.skipped,
            originals=self.has_originals,
        )


def import_dataset(
    source: Source,
    profile: Profile,
    pixels: IO[bytes],
    options: LabelOptions | None = None,
    originals: IO[bytes] | None = None,
) -> Dataset:
    """The labels are settled first, so that a refusal costs no decoding."""
    options = options or LabelOptions()
    classes = Classes(profile.names, options.first_index)
    with survey(source, options.split) as contents:
        labeller = Labeller(contents, options, classes)
        labelling = labeller.label(classes)
        decoded = decode_images(contents, labelling.labels, profile.manifest.input, pixels, originals)
    skipped = decoded.skipped | labelling.skipped
    if not decoded.images:
        raise no_images(skipped)
    shared = wrapper([*decoded.images, *filter(None, labelling.files)])
    items = [
        Item(name=name.removeprefix(shared), label=labelling.labels[name], **stored._asdict())
        for name, stored in sorted(decoded.images.items())
    ]
    dataset = Dataset(
        input=profile.manifest.input,
        classes=profile.classes_hash,
        items=items,
        skipped=[Skipped(name=name, reason=reason) for name, reason in sorted(skipped.items())],
        label_source=labelling.source,
        split=labeller.split,
        examples=_examples(items, pixels, profile),
    )
    dataset.checksum = dataset.items_checksum()
    return dataset


def read_files(source: Source, geometry: Geometry, pixels: IO[bytes]) -> Decoded:
    """Decodes every image, whatever its label or folder."""
    with survey(source) as contents:
        decoded = decode_images(contents, contents.images, geometry, pixels)
    decoded.skipped |= contents.others
    return decoded


def _examples(items: list[Item], pixels: IO[bytes], profile: Profile) -> list[Example]:
    """Spread evenly, so that class folders give several classes."""
    size, count = profile.manifest.input.size, min(EXAMPLES, len(items))
    examples = []
    for number in range(count):
        item = items[number * len(items) // count]
        pixels.seek(item.row * size * size * 3)
        image = np.frombuffer(pixels.read(size * size * 3), np.uint8).reshape(size, size, 3)
        class_name = None if item.label is None else profile.labels[item.label]
        thumbnail = jpeg_url(image, THUMBNAIL_SIDE)
        examples.append(Example(name=item.name, label=item.label, class_name=class_name, image=thumbnail))
    return examples
