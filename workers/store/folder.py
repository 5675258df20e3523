"""One job's files in the store, with checksums for those that hold results."""

import hashlib
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from pixrinse.workers.store.files import Damaged, Store

CHECKED = ("shards/", "attacked/", "uploads/", "report.", "summary.")


class JobFolder:
    def __init__(self, store: Store, evaluation_id: str) -> None:
        self.id = evaluation_id
        self._store = store
        self._folder = f"evaluations/{evaluation_id}"

    def read(self, name: str) -> bytes:
        """Raises `Damaged` if the file is missing or fails its checksum. A file without a checksum is trusted."""
        try:
            content = self._store.read(f"{self._folder}/{name}")
        except FileNotFoundError:
            raise self.damaged(name) from None
        if name.startswith(CHECKED):
            with suppress(FileNotFoundError):
                if self._store.read(f"{self._folder}/checksums/{name}") != _checksum(content):
                    raise self.damaged(name)
        return content

    def read_json[T](self, name: str, shape: type[T]) -> T:
        try:
            return TypeAdapter(shape).validate_json(self.read(name))
        except ValidationError:
            raise self.damaged(name) from None

    def write(self, name: str, content: bytes) -> None:
        if name.startswith(CHECKED):  # First, so that the file never stands without it.
            self._store.write(f"{self._folder}/checksums/{name}", _checksum(content))
        self._store.write(f"{self._folder}/{name}", content)

    def remove(self, name: str) -> None:
        self._store.remove(f"{self._folder}/{name}")

    def has(self, name: str) -> bool:
        return self._store.exists(f"{self._folder}/{name}")

    def names(self, subfolder: str = "") -> set[str]:
        return set(self._store.names(f"{self._folder}/{subfolder}"))

    def damaged(self, name: str) -> Damaged:
        return Damaged(f"The file {name} of the evaluation {self.id} is damaged or missing. Run the evaluation again.")


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
