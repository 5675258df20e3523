"""Datasets in the store."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np

from pixrinse.models.datasets.importing import Dataset, Item, import_dataset
from pixrinse.models.images import Pixels
from pixrinse.models.profile import Profile
from pixrinse.workers.store.files import Store
from pixrinse.workers.store.ids import new_id, read_record


class Datasets:
    def __init__(self, store: Store) -> None:
        self._store = store

    def add(self, source: Path | IO[bytes], profile: Profile) -> tuple[str, Dataset]:
        """Nothing reaches the store until all of the source has been accepted."""
        with tempfile.TemporaryFile() as pixels:
            dataset = import_dataset(source, profile, pixels)
            pixels.seek(0)
            dataset_id = new_id()
            with self._store.all_or_none(f"datasets/{dataset_id}"):
                self._store.write(f"datasets/{dataset_id}/pixels.bin", pixels)
                self._store.write(f"datasets/{dataset_id}/dataset.json", dataset.model_dump_json().encode())
        return dataset_id, dataset

    def get(self, dataset_id: str) -> Dataset:
        return Dataset.model_validate_json(read_record(self._store, "dataset", dataset_id))

    def ids(self) -> list[str]:
        return [name for name in self._store.names("datasets") if self._store.exists(f"datasets/{name}/dataset.json")]

    def delete(self, dataset_id: str) -> None:
        read_record(self._store, "dataset", dataset_id)
        self._store.remove(f"datasets/{dataset_id}/dataset.json")
        self._store.remove(f"datasets/{dataset_id}")

    def pixels(self, dataset_id: str, items: Iterable[Item], size: int) -> Pixels:
        name, length = f"datasets/{dataset_id}/pixels.bin", size * size * 3
        data = b"".join(self._store.read(name, item.row * length, (item.row + 1) * length) for item in items)
        return np.frombuffer(data, np.uint8).reshape(-1, size, size, 3)
