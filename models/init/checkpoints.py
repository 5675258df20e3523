"""Reads the tensors out of the files that trainers save. No code in a file is ever run."""

import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pixrinse.models.errors import SetupError
from pixrinse.models.loading.weightfiles import load_weights

DEEPEST = 4  # Of dictionaries within dictionaries.
CLASS_KEYS = ("classes", "class_names", "class_to_idx")
SAVE_WEIGHTS = "`torch.save(model.state_dict(), 'weights.pth')`, and name that file with --architecture"
EXPORT = "`torch.onnx.export(model, (torch.rand(1, 3, 224, 224),), 'model.onnx'{options})`"


@dataclass(frozen=True)
class SavedWeights:
    path: Path
    # Each dictionary that holds tensors, by the keys that lead to it: "" for the top, or such as "state_dict.".
    state_dicts: dict[str, dict[str, Tensor]]
    labels: list[str] | None = None


class _Inert:
    """Stands in for a class or function that a pickle names, such as a trainer's settings, and does nothing."""

    def __new__(cls, *arguments: Any) -> Any:
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        pass


class _InertMapping:
    """The same, for a kind of dictionary. Torch lets a pickle put items only in the standard ones."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def read_checkpoint(path: Path) -> SavedWeights:
    """Reads a safetensors file or one from `torch.save`. Anything else gets advice on converting it."""
    with path.open("rb") as file:
        is_safetensors = file.read(10)[8:] == b'{"'  # After the length of its header.
    if is_safetensors:
        return SavedWeights(path, {"": load_weights(path, foreign=True)[0]})
    contents, foreign = _unpickle_safely(path)
    state_dicts = _state_dicts(contents, "", DEEPEST)
    holds_weights = any(tensor.ndim > 1 for tensors in state_dicts.values() for tensor in tensors.values())
    if not holds_weights and any(name.startswith("torch.nn.modules.") for name in foreign):
        raise _refusal(
            f"{path} is a whole pickled model, and loading one runs any code that it holds. If you trust it, load it "
            f"where its code is, then save it with {SAVE_WEIGHTS}. Or export it with {EXPORT.format(options='')}."
        )
    if not holds_weights:
        raise _refusal(f"{path} holds no state dict. Save the network with {SAVE_WEIGHTS}.")
    return SavedWeights(path, state_dicts, _labels(contents))


def _unpickle_safely(path: Path) -> tuple[Any, list[str]]:
    """What the file holds, and the names of the classes and functions in it that were replaced by stand-ins."""
    foreign: list[str] = []
    try:
        if zipfile.is_zipfile(path):
            _refuse_programs(path)
            foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins: list[Any] = [
            (_InertMapping if name.lower().endswith(("dict", "cfgnode")) else _Inert, name) for name in foreign
        ]
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True), foreign
    except SetupError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise _refusal(
            f"{path} is not a PyTorch checkpoint that can be read without running code: it may be damaged, a whole "
            f"pickled model, or from another framework. From PyTorch, save it with {SAVE_WEIGHTS}. "
            "From Keras or TensorFlow, convert it to ONNX, with `model.export('model.onnx', format='onnx')` or tf2onnx."
        ) from error


def _refuse_programs(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
    if "constants.pkl" in names:
        raise _refusal(
            f"{path} is TorchScript, which is a program. If you trust it, open it in the PyTorch that saved it, with "
            "`model = torch.jit.load(...)`, "
            f"then convert it to ONNX with {EXPORT.format(options=', dynamo=False')}. Or save it with {SAVE_WEIGHTS}."
        )
    if "archive_format" in names:
        raise _refusal(
            f"{path} is a program from torch.export. If you trust it, open it with `model = torch.export.load(...)`, "
            f"then convert it to ONNX with {EXPORT.format(options='')}."
        )


def _state_dicts(value: Any, keys: str, depth: int) -> dict[str, dict[str, Tensor]]:
    if not isinstance(value, Mapping) or not depth:
        return {}
    named = {name: item for name, item in value.items() if isinstance(name, str)}
    tensors = {name: item.detach() for name, item in named.items() if isinstance(item, Tensor)}
    found = {keys: tensors} if tensors else {}
    for name, item in named.items():
        found |= _state_dicts(item, f"{keys}{name}.", depth - 1)
    return found


def _labels(contents: Mapping[Any, Any]) -> list[str] | None:
    """The classes that many scripts save beside the weights, as torchvision's ImageFolder lists them."""
    for key in CLASS_KEYS:
        names = contents.get(key)
        if isinstance(names, Mapping) and all(isinstance(index, int) for index in names.values()):
            names = sorted(names, key=names.__getitem__)
        if isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names):
            return list(names)
    return None


def _refusal(message: str) -> SetupError:
    return SetupError("unknown_model", message)
