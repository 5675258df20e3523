"""MNIST and CIFAR-10, held whole on the device."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile
from zlib import crc32
from zlib import error as ZlibError

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision import datasets

from pixrinse.models.errors import CallerError
from pixrinse.models.tensors import to_images
from pixrinse.models.training.supervised import Examples

CLASSES = 10
SOURCES = {"mnist": (datasets.MNIST, (28, 28, 1)), "cifar10": (datasets.CIFAR10, (32, 32, 3))}


@dataclass(frozen=True)
class Split:
    images: Tensor  # (N, C, S, S) in [0, 1].
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: slice | Tensor) -> Split:
        return Split(self.images[index], self.labels[index])

    def examples(self, mirror: bool) -> Examples:
        return Examples(len(self), lambda batch: (self.images[batch], self.labels[batch]), mirror)

    def checksum(self) -> int:
        """So that a run is not resumed on other data. It is the same on every device."""
        pixels = (self.images * 255).round().byte()
        return crc32(pixels.cpu().numpy().tobytes() + self.labels.cpu().numpy().tobytes())


def other_classes(labels: Tensor) -> Tensor:
    return (labels + torch.randint_like(labels, 1, CLASSES)) % CLASSES


def load_split(name: str, part: str, folder: Path | None, device: torch.device) -> Split:
    """`part` is "train" or "test". With no folder, torchvision downloads the data to torch's cache."""
    try:
        pixels, labels = _read(name, part, folder)
    except (OSError, RuntimeError, ValueError, KeyError, EOFError, TypeError, BadZipFile, ZlibError) as error:
        failure = f"read {name}-{part}.npz, or torchvision's files, in {folder}" if folder else f"download {name}"
        raise CallerError("bad_data", f"Cannot {failure}. Check --data. The cause: {error}") from error
    shape = SOURCES[name][1]
    pixels = pixels[..., None] if pixels.ndim == 3 else pixels
    if pixels.dtype != np.uint8 or pixels.shape[1:] != shape or not len(pixels):
        raise CallerError(
            "bad_data", f"{name}-{part} needs uint8 images of {shape}, not {pixels.dtype} {pixels.shape}."
        )
    if labels.shape != pixels.shape[:1] or not np.isin(labels, range(CLASSES)).all():
        raise CallerError("bad_data", f"{name}-{part} needs one label from 0 to {CLASSES - 1} for each image.")
    return Split(to_images(torch.from_numpy(pixels).to(device)), torch.from_numpy(labels.astype(np.int64)).to(device))


def _read(name: str, part: str, folder: Path | None) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    path = folder and folder / f"{name}-{part}.npz"
    if path and path.exists():
        with np.load(path) as arrays:
            return arrays["images"], arrays["labels"]
    root = folder or Path(torch.hub.get_dir(), "datasets")
    source = SOURCES[name][0](root, train=part == "train", download=not folder)
    return np.asarray(source.data), np.asarray(source.targets)
