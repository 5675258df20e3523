"""From what a user names on the command line to their classifier."""

from difflib import get_close_matches
from pathlib import Path

import timm

from pixrinse.models.errors import SetupError
from pixrinse.models.init.checkpoints import read_checkpoint
from pixrinse.models.init.weights import fit_checkpoint
from pixrinse.models.loading.kinds import KINDS
from pixrinse.models.loading.kinds.base import Found, Shape
from pixrinse.models.loading.kinds.torchvision import architectures

FILES = (".pth", ".pt", ".ckpt", ".safetensors", ".bin", ".tar", ".onnx", ".h5", ".keras", ".pkl")
ARCHITECTURE = "a timm or torchvision name such as resnet50, or package.module:factory for a network of your own"


def read_source(source: str, architecture: str | None = None, size: int | None = None, key: str | None = None) -> Found:
    """`architecture` and `key` are for a file of weights. `size` is the input size, where the user gave one."""
    path = Path(source).expanduser()
    if path.exists():
        source = str(path)
    elif architecture or path.suffix.lower() in FILES or source.startswith((".", "/", "~")):
        raise SetupError("unknown_model", f"There is no file or folder {source}.")
    if not architecture:
        for kind in KINDS.values():
            if found := kind.read(source, size):
                return found
    if path.is_file() and path.suffix.lower() != ".onnx":
        return _read_weights(path, architecture, size, key)
    if architecture:
        raise SetupError("unknown_model", f"--architecture is for a file of weights, which {source} is not.")
    if path.is_dir() or "/" in source:
        raise SetupError(
            "unknown_model",
            f"{source} has no config.json of timm's or transformers'. Name a file of weights with --architecture, "
            "or convert the model to ONNX: tf2onnx does that for a TensorFlow SavedModel.",
        )
    hint = _similar(source, timm.list_pretrained())
    raise SetupError("unknown_model", f"{source!r} is no file, folder, timm model or repository (owner/name).{hint}")


def _read_weights(path: Path, architecture: str | None, size: int | None, key: str | None) -> Found:
    """Where two libraries have an architecture of that name, the first whose layers fit is taken."""
    checkpoint = read_checkpoint(path)
    if not architecture:
        hint = f" Or name its folder, {path.parent}." if (path.parent / "config.json").exists() else ""
        raise SetupError("unknown_model", f"{path} holds only weights. Give --architecture: {ARCHITECTURE}.{hint}")
    failures = []
    for kind in KINDS.values():
        if blank := kind.build(architecture, Shape(size)):
            try:
                return fit_checkpoint(checkpoint, blank, size, key)
            except SetupError as error:
                failures.append(error.message)
    if failures:
        advice = "Check --architecture and --size. For a network that you changed, give package.module:factory."
        raise SetupError("bad_weights", "\n".join([*failures, advice]))
    hint = _similar(architecture, [*timm.list_models(), *architectures()])
    raise SetupError("unknown_model", f"There is no architecture {architecture!r}. Give {ARCHITECTURE}.{hint}")


def _similar(name: str, known: list[str]) -> str:
    close = get_close_matches(name, set(known))
    return f" Similar names: {', '.join(close)}." if close else ""
