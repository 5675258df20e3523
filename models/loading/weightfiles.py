"""Weights on disk: safetensors, with a format version. Nothing is unpickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pixrinse.models.errors import SetupError
from pixrinse.models.system.files import replacing

FORMAT_VERSION = "1"


def save_weights(path: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    # Each is copied, as safetensors refuses tensors that share memory.
    plain = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
    }
    with replacing(path) as draft:
        draft.write_bytes(save(plain, {"format_version": FORMAT_VERSION, "notes": json.dumps(notes)}))


def load_weights(path: Path, foreign: bool = False) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, and the notes that were saved with them. A `foreign` file may come from any program."""
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        hint = "" if path.suffix == ".safetensors" else ". Convert it with safetensors.torch.save_file."
        raise SetupError("bad_weights", f"{path} is not a readable safetensors file: {error}{hint}") from error
    if foreign and not header.keys() >= {"format_version", "notes"}:
        header = {"format_version": FORMAT_VERSION}
    version = header.get("format_version")
    if version != FORMAT_VERSION:
        raise SetupError("bad_weights", f"{path} has format version {version}; this release reads {FORMAT_VERSION}.")
    if not all(tensor.float().isfinite().all() for tensor in tensors.values()):
        raise SetupError("bad_weights", f"{path} holds NaN or infinite values.")
    return tensors, json.loads(header.get("notes", "{}"))
