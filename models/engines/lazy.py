"""Loading at first use."""

import threading
from collections.abc import Callable


class Lazy[T]:
    """Makes each value once, however many threads ask. A slow one holds up no other, and a failure is not kept."""

    def __init__(self, make: Callable[[str], T]) -> None:
        self._make = make
        self._values: dict[str, T] = {}
        self._locks: dict[str, threading.Lock] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self._values:
            with self._locks.setdefault(name, threading.Lock()):
                if name not in self._values:
                    self._values[name] = self._make(name)
        return self._values[name]
