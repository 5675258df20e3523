"""Times the import of a large labelled dataset beside plain decoding of its files, and takes its peak memory.

Usage: python benchmarks/importing.py PHOTOS [COUNT]. The photos are repeated to make COUNT images, by default 50,000.
The temporary folder needs about 600 KB for each.
"""

import resource
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import psutil

from pixrinse.models.images import decode
from pixrinse.models.profile import Profile
from pixrinse.workers.store.datasets import Datasets
from pixrinse.workers.store.files import Store


def clocks() -> tuple[float, float]:
    """Wall time, and CPU time with that of the decoding processes."""
    parent = psutil.Process()
    return time.monotonic(), sum(sum(p.cpu_times()[:4]) for p in [parent, *parent.children(recursive=True)])


def main(photos: Path, count: int) -> None:
    profile = Profile()
    files = [path.resolve() for path in sorted(photos.rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg")]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "set")
        folder.mkdir()
        names = [f"{number:06d}.jpg" for number in range(count)]
        for name, file in zip(names, cycle(files)):
            (folder / name).symlink_to(file)
        (folder / "val.txt").write_text("".join(f"{name} {number % 1000}\n" for number, name in enumerate(names)))

        start = clocks()
        for name in names:
            decode((folder / name).read_bytes(), profile.manifest.input)
        decoded = clocks()
        Datasets(Store(f"{scratch}/store")).add(folder, profile)
        imported = clocks()

    for clock, kind in enumerate(["wall", "CPU"]):
        decoding, importing = decoded[clock] - start[clock], imported[clock] - decoded[clock]
        print(f"{kind}: decoding {decoding:.1f} s, import {importing:.1f} s, ratio {importing / decoding:.2f}")
    print(f"peak memory of the importer: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 50_000)
