"""Exports are made once, in a child process, so that the server never holds torch's memory."""

import hashlib
import logging
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from pixrinse.models.errors import SetupError
from pixrinse.models.loading.hub import stock_weights
from pixrinse.models.profile import Profile
from pixrinse.models.system.files import file_hash

log = logging.getLogger(__name__)

INDEX = "index.json"
REFUSED = 3  # The exporter's exit status when its last line of output is a message for the operator.

# A change to any of these can change the graphs, so it must not meet an old export.
SOURCES = ("defence.py", "tensors.py", "purifiers/*.py", "networks/*.py", "loading/*.py", "engines/openvino/*.py")
PACKAGE = Path(__file__).parents[2]


def exported(profile: Profile, cache: Path, quantise: bool) -> Path:
    """The folder of graphs for this profile."""
    files = [stock_weights(profile), *sorted(p for s in SOURCES for p in PACKAGE.glob(s))]
    key = " ".join([profile.fingerprint, version("openvino"), *map(file_hash, files)])
    precision = "int8" if quantise else "float"
    folder = cache / f"{precision}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    if folder.exists():
        return folder
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "export.lock"), tempfile.TemporaryDirectory(dir=cache, prefix=".") as scratch:
        if not folder.exists():  # Another worker may have made it while this one waited.
            log.info("Tuning the engine for this processor. This happens once, and takes about a minute.")
            draft = Path(scratch, "graphs")
            _run_exporter(str(profile.folder), str(draft), precision)
            draft.rename(folder)
    return folder


def _run_exporter(*arguments: str) -> None:
    command = [sys.executable, "-P", "-m", "pixrinse.models.engines.openvino.export", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == REFUSED:
        raise SetupError("bad_profile", result.stdout.splitlines()[-1])
    if result.returncode:
        raise SetupError(
            "export_failed",
            f"The export to OpenVINO failed with status {result.returncode}. It needs about 2 GB of memory. "
            f"PIXRINSE_ENGINE=torch serves without it.\n{result.stderr[-2000:]}",
        )
