"""Datasets in the store."""

import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import IO

import numpy as np
from pydantic import ValidationError

from pixrinse.models.datasets.importing import Dataset, Item, import_dataset
from pixrinse.models.datasets.records import DatasetInfo, UploadOptions
from pixrinse.models.datasets.sources import Source
from pixrinse.models.errors import CallerError
from pixrinse.models.images import Pixels
from pixrinse.models.profile import Profile
from pixrinse.workers.store.files import Damaged, Store
from pixrinse.workers.store.ids import new_id, read_record

# Each of these folders holds empty files named `<dataset id>_<deadline>`, so one listing finds all that are due.
EXPIRING, IMPORTING = "expiring", "importing"
IMPORT_GRACE_S = 30
SLOWEST_BYTES_PER_S = 2**20


class Datasets:
    def __init__(self, store: Store) -> None:
        self.store = store

    def add(self, source: Source, profile: Profile, options: UploadOptions | None = None) -> tuple[str, Dataset]:
        """Nothing reaches the store until all of the source has been accepted."""
        options = options or UploadOptions()
        with self.store.draft() as pixels, self.store.draft() as originals:
            dataset = import_dataset(source, profile, pixels, options, originals)
            dataset.name = options.name
            dataset_id = new_id()
            if options.expires_in:
                deadline = round(time.time()) + options.expires_in
                dataset.expires = datetime.fromtimestamp(deadline, UTC).isoformat()
                self.store.write(f"{EXPIRING}/{dataset_id}_{deadline}", b"")
            self._write(dataset_id, dataset, {"pixels.bin": pixels, "originals.bin": originals})
        return dataset_id, dataset

    def _write(self, dataset_id: str, dataset: Dataset, files: dict[str, IO[bytes]]) -> None:
        """Under a lease, which tells the sweep that the folder is not yet abandoned."""
        size = sum(file.seek(0, 2) for file in files.values())
        lease = f"{IMPORTING}/{dataset_id}_{round(time.time()) + IMPORT_GRACE_S + size // SLOWEST_BYTES_PER_S}"
        with self.store.all_or_none(f"datasets/{dataset_id}", lease):
            self.store.write(lease, b"")
            for name, file in files.items():
                self.store.keep(f"datasets/{dataset_id}/{name}", file)
            self.store.write(f"datasets/{dataset_id}/dataset.json", dataset.model_dump_json().encode())
            self.store.remove(lease)

    def get(self, dataset_id: str) -> Dataset:
        try:
            dataset = Dataset.model_validate_json(read_record(self.store, "dataset", dataset_id))
        except ValidationError as error:
            raise _damaged(dataset_id, "dataset.json") from error
        if dataset.checksum not in (None, dataset.items_checksum()):
            raise _damaged(dataset_id, "dataset.json")
        return dataset

    def describe(self, dataset_id: str, profile: Profile) -> DatasetInfo:
        """One whose record is damaged is described too, so that it can be found and deleted."""
        try:
            return self.get(dataset_id).describe(dataset_id, profile)
        except Damaged as error:
            return DatasetInfo(id=dataset_id, images=0, labelled=False, skipped=[], error=error.message)

    def describe_all(self, profile: Profile) -> list[DatasetInfo]:
        described = []
        for dataset_id in self.store.names("datasets"):
            with suppress(CallerError):  # It is being made or deleted.
                described.append(self.describe(dataset_id, profile))
        return described

    def delete(self, dataset_id: str) -> None:
        read_record(self.store, "dataset", dataset_id)
        self.store.remove(f"datasets/{dataset_id}/dataset.json")
        self.store.remove(f"datasets/{dataset_id}")

    def pixels(self, dataset_id: str, items: Iterable[Item], size: int) -> Pixels:
        length = size * size * 3
        images = [self._read(dataset_id, "pixels.bin", item.row * length, length, item.checksum) for item in items]
        return np.frombuffer(b"".join(images), np.uint8).reshape(-1, size, size, 3)

    def original(self, dataset_id: str, item: Item) -> bytes:
        """The image's file, as it was uploaded."""
        if not item.original:
            raise _damaged(dataset_id, "dataset.json")
        return self._read(dataset_id, "originals.bin", *item.original)

    def verify(self, dataset_id: str) -> None:
        """Reads all of a dataset, and raises `Damaged` if any of it is."""
        dataset = self.get(dataset_id)
        for item in dataset.items:
            self.pixels(dataset_id, [item], dataset.input.size)
            if item.original:
                self.original(dataset_id, item)

    def _read(self, dataset_id: str, name: str, start: int, length: int, checksum: int | None) -> bytes:
        try:
            data = self.store.read(f"datasets/{dataset_id}/{name}", start, start + length)
        except FileNotFoundError as error:
            raise _damaged(dataset_id, name) from error
        if len(data) != length or checksum not in (None, zlib.crc32(data)):
            raise _damaged(dataset_id, name)
        return data


def _damaged(dataset_id: str, name: str) -> Damaged:
    return Damaged(f"{name} of the dataset {dataset_id} is damaged. Upload the dataset again.")
