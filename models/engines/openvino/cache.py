"""Keeps a profile's OpenVINO graphs between starts, and makes them again if they are outdated or damaged.

The export runs in a child process, so that the server never holds torch's memory.
"""

import hashlib
import json
import logging
import os
import shutil
import subprocess
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from filelock import FileLock

from pixrinse.models.errors import SetupError
from pixrinse.models.loading.hub import hub_file, stock_weights
from pixrinse.models.profile import Profile
from pixrinse.models.system.children import child_command
from pixrinse.models.system.files import file_hash
from pixrinse.models.system.hardware import cores, has_vnni

log = logging.getLogger(__name__)

INDEX = "index"  # The start of the names of the files that say which graphs each purifier uses.
CHECKSUMS = "checksums.json"
REFUSED = 3  # The exporter's exit status when its last line of output is a message for the operator.
MAX_EXPORTERS = 2  # Processes, each of which takes over 1 GB.
UNUSED_S = 30 * 24 * 3600  # An export that no start has used for this long is removed when another is made.

# A change to any of these can change the graphs, so it must not meet an old export.
TOOLS = ("nncf", "torch", "torchvision", "timm", "transformers", "onnx2pytorch")  # Only the export needs these.
SOURCES = (
    "defence.py",
    "tensors.py",
    "purifiers/**/*.py",
    "networks/**/*.py",
    "loading/**/*.py",
    "engines/openvino/**/*.py",
    "samples/*.jpg",
)
PACKAGE = Path(__file__).parents[2]


def exported(profile: Profile, cache: Path, quantise: bool) -> Path:
    """The folder of graphs for this profile, with every file checked."""
    int8 = "vnni" if has_vnni() else "avx2"
    precision = int8 if quantise else "float"
    stem = f"{precision}-{cache_key(profile)}"
    try:
        folder = cache / f"{stem}-{_digest(map(version, TOOLS))}"
    except PackageNotFoundError:
        return _made_elsewhere(cache, stem)
    if is_intact(folder):
        with suppress(OSError):  # The cache may be read-only.
            os.utime(folder)
        return folder
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "export.lock"):
            if not is_intact(folder):  # Another worker may have made it while this one waited.
                _build(profile, folder, precision)
    except OSError as error:
        raise SetupError("export_failed", f"Cannot write the engine's files in {cache}: {error}") from error
    return folder


def read_index(folder: Path) -> dict[str, dict[str, Any]]:
    index = {}
    for path in folder.glob(f"{INDEX}-*.json"):
        index.update(json.loads(path.read_bytes()))
    return index


def cache_key(profile: Profile) -> str:
    """A hash of all that the graphs are made from: the profile, the classifier's files, this code and OpenVINO."""
    manifest = profile.manifest
    files = [stock_weights(profile)]
    if manifest.classifier_kind == "timm" and "/" in manifest.classifier:
        files.append(hub_file(manifest.classifier, "config.json"))  # A revision may change only the preprocessing.
    for pattern in SOURCES:
        files += sorted(PACKAGE.glob(pattern))
    return _digest([profile.fingerprint, version("openvino"), *map(file_hash, files)])


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]


def _made_elsewhere(cache: Path, stem: str) -> Path:
    """An install without torch can serve an export, but cannot make one."""
    for folder in sorted(cache.glob(f"{stem}-*")):
        if is_intact(folder):
            return folder
    raise SetupError(
        "export_failed",
        f"This install has no torch to make the engine's files, and {cache} has no sound export named {stem}. "
        "Run `pixrinse doctor --full` in a full install, with the same release, profile, version of OpenVINO and kind "
        "of processor, and copy its `engines` folder here.",
    )


def is_intact(folder: Path, stem: str = "") -> bool:
    """Whether an export's files are as they were written. With `stem`, only that graph's files are read."""
    try:
        expected = json.loads((folder / CHECKSUMS).read_bytes())
        names = [name for name in expected if stem in ("", Path(name).stem)]
        return f"{INDEX}-0.json" in expected and _checksums(folder, names).items() <= expected.items()
    except OSError, ValueError, TypeError, AttributeError:
        return False


def _checksums(folder: Path, names: list[str]) -> dict[str, str]:
    with ThreadPoolExecutor() as pool:
        hashes = pool.map(file_hash, [folder / name for name in names])
        return dict(zip(names, hashes, strict=True))


def _build(profile: Profile, folder: Path, precision: str) -> None:
    """Exports to a draft that then takes the folder's place. The caller holds the cache's lock."""
    if folder.exists():
        log.warning("The engine's files in %s are damaged, and will be made again.", folder)
        shutil.rmtree(folder)
    _remove_unused(folder.parent)
    log.info("Tuning the engine for this processor. This happens once, and takes about a minute.")
    draft = folder.with_name(f".draft-{folder.name}")
    shares = 1 if precision == "float" else min(cores(), MAX_EXPORTERS)  # Only quantising takes long.
    try:
        with ThreadPoolExecutor(shares) as pool:
            arguments = str(profile.folder), str(draft), precision
            running = [pool.submit(_run_exporter, *arguments, str(share), str(shares)) for share in range(shares)]
        for exporter in running:
            exporter.result()
        names = sorted(path.name for path in draft.iterdir())
        (draft / CHECKSUMS).write_text(json.dumps(_checksums(draft, names)))
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _remove_unused(cache: Path) -> None:
    for draft in cache.glob(".draft-*"):  # From a worker that was killed.
        shutil.rmtree(draft)
    for checksums in cache.glob(f"*/{CHECKSUMS}"):
        if checksums.parent.stat().st_mtime < time.time() - UNUSED_S:
            shutil.rmtree(checksums.parent, ignore_errors=True)


def _run_exporter(*arguments: str) -> None:
    command = child_command("pixrinse.models.engines.openvino.export", *arguments)
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == REFUSED:
        raise SetupError("bad_profile", result.stdout.splitlines()[-1])
    if result.returncode:
        raise SetupError(
            "export_failed",
            f"The export to OpenVINO failed with status {result.returncode}. It needs about 3 GB of memory. "
            f"PIXRINSE_ENGINE=torch serves without it.\n{result.stderr[-2000:]}",
        )
