"""Checkpoints in diffusers' layout, from a folder or from Hugging Face. Only JSON, text and safetensors are read."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import psutil
import torch
from huggingface_hub import constants, snapshot_download
from safetensors import SafetensorError

from pixrinse.models.errors import SetupError
from pixrinse.models.tensors import gradient_dtype

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Layout = Sequence[str]  # Patterns of the files that a checkpoint needs.

WEIGHTS = "diffusion_pytorch_model.safetensors"
SCHEDULE = "scheduler_config.json"
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def locate(checkpoint: Path | str, *layouts: Layout) -> Path:
    """A folder that has one of the layouts. A string is a hub id: once it is cached, nothing is asked of the hub."""
    folder = checkpoint if isinstance(checkpoint, Path) else _download(checkpoint, layouts)
    if missing := _missing(folder, layouts):
        raise SetupError(
            "bad_checkpoint",
            f"{checkpoint} lacks {', '.join(missing)}. A checkpoint is a folder as diffusers' `save_pretrained` writes "
            "it, with safetensors weights: .bin and .ckpt files are pickles, and are never loaded.",
        )
    return folder


def peek_config(checkpoint: Path | str, name: str) -> dict[str, Any]:
    """One JSON file of a checkpoint, without downloading the weights."""
    return read_config(locate(checkpoint, [name]) / name)


def _missing(folder: Path, layouts: Sequence[Layout]) -> list[str]:
    def present(name: str) -> bool:
        return any(any(folder.glob(form)) for form in (name, name.replace(".safetensors", ".fp16.safetensors")))

    return min(([name for name in layout if not present(name)] for layout in layouts), key=len)


def _download(repository: str, layouts: Sequence[Layout]) -> Path:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise SetupError("bad_checkpoint", f"{repository!r} is neither a folder nor a hub id, such as owner/name.")
    patterns = [name for layout in layouts for name in layout]
    with suppress(OSError, ValueError):
        cached = Path(snapshot_download(repository, allow_patterns=patterns, local_files_only=True))
        if not _missing(cached, layouts):
            return cached
    try:
        return Path(snapshot_download(repository, allow_patterns=patterns))
    except Exception as error:
        raise SetupError(
            "download_failed",
            f"{repository} is not a folder in the profile, and could not be downloaded from {constants.ENDPOINT} "
            f"({type(error).__name__}). Check the name, the network, HF_TOKEN if the model is gated, and that "
            "HF_HUB_OFFLINE is not set. Without a network, copy the model here and set `checkpoint` to its folder.",
        ) from error


def number_type(precision: Precision) -> torch.dtype:
    """`auto` is never float16, in which activations overflow and an attack's gradients vanish."""
    best = gradient_dtype(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    return {"auto": best, "fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]


def load_network(kind: Any, folder: Path, dtype: torch.dtype) -> Any:
    """A frozen network of a diffusers or transformers class."""
    whole = any(folder.glob("*model.safetensors"))
    [weights, *_] = folder.glob("*model.safetensors" if whole else "*model.fp16.safetensors")
    _require_memory(weights, weights.stat().st_size * (1 if whole else dtype.itemsize // 2))
    with reading(folder):
        network, report = kind.from_pretrained(
            folder,
            torch_dtype=dtype,
            variant=None if whole else "fp16",
            use_safetensors=True,
            local_files_only=True,
            low_cpu_mem_usage=False,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):  # The libraries only warn, and leave those weights random.
        raise SetupError("bad_checkpoint", f"{weights} is not a whole {kind.__name__}: it lacks {missing[0]}.")
    return network.eval().requires_grad_(False).to(memory_format=torch.channels_last)


def read_config(path: Path) -> dict[str, Any]:
    with reading(path):
        return dict(json.loads(path.read_text("utf-8-sig")))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise SetupError("bad_checkpoint", f"Cannot load {path}: {' '.join(str(error).split())[:300]}") from error


def _require_memory(weights: Path, needed: int) -> None:
    """Asked beforehand, since Linux ends a process that runs out of memory, and gives no message."""
    free = [psutil.virtual_memory().available]
    with suppress(OSError, ValueError):
        free.append(int(CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    if torch.cuda.is_available():
        free.append(torch.cuda.mem_get_info()[0])
    if needed > min(free):
        raise SetupError(
            "out_of_memory",
            f"{weights} needs {needed / 1e9:.1f} GB of memory, and {max(0, min(free)) / 1e9:.1f} GB is free. "
            "Give the worker more, or choose a smaller checkpoint.",
        )
