"""A network of the user's own, which a function or class in their code builds: `package.module:factory`."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from pixrinse.models.errors import SetupError
from pixrinse.models.loading.kinds.base import Found, Kind, Shape, usual_preprocessing, with_weights
from pixrinse.models.profile import Profile
from pixrinse.models.system.messages import one_line

FACTORY = re.compile(r"(?P<module>[\w.]+):(?P<name>[\w.]+)")
CODE = "code"  # The folder of a profile that holds a copy of the user's modules.
CLASS_COUNTS = ("num_classes", "n_classes", "classes")


class Python(Kind):
    name = "python"
    plain = True

    def build(self, architecture: str, shape: Shape) -> Found | None:
        if not FACTORY.fullmatch(architecture) or architecture.startswith(("timm:", "torchvision:")):
            return None
        factory = _import(architecture, Path.cwd())
        options = _class_count(factory, shape.classes)
        network = _call(factory, options, architecture)
        convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
        grey = bool(convolutions) and convolutions[0].in_channels == 1
        found = Found(self, architecture, network, usual_preprocessing(shape.size, grey), options=options)
        if _normalises(network):
            count = len(found.preprocessing.mean)
            found.preprocessing = replace(found.preprocessing, mean=(0.0,) * count, std=(1.0,) * count)
            found.notes.append("The network holds a mean of its own, so it is taken to normalise its input itself.")
        found.code = _modules_under(Path.cwd())
        if found.code:
            found.notes.append(f"The profile holds a copy of {', '.join(found.code)}, which workers will import.")
        else:
            found.notes.append(f"Workers must be able to import {architecture.split(':')[0]}.")
        return found

    def load(self, profile: Profile) -> nn.Module:
        manifest = profile.manifest
        factory = _import(manifest.classifier, profile.folder / CODE)
        return with_weights(_call(factory, manifest.classifier_options, manifest.classifier), profile)


def _import(architecture: str, folder: Path) -> Callable[..., Any]:
    """Modules in `folder` come before installed ones, as they do for a script that is run there."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    module, _, name = architecture.partition(":")
    try:
        factory: Callable[..., Any] = attrgetter(name)(importlib.import_module(module))
    except Exception as error:  # The user's module may raise anything.
        raise SetupError("unknown_model", f"Cannot import {architecture}: {one_line(error)}") from error
    if isinstance(factory, nn.Module) or not callable(factory):
        raise SetupError("unknown_model", f"{architecture} must be a function or a class that builds the network.")
    return factory


def _class_count(factory: Callable[..., Any], classes: int | None) -> dict[str, Any]:
    """The argument that tells the factory how many classes there are, if it takes one."""
    for name, parameter in inspect.signature(factory).parameters.items():
        if name in CLASS_COUNTS and (classes or parameter.default is parameter.empty):
            return {name: classes or 2}
    return {}


def _call(factory: Callable[..., Any], options: dict[str, Any], architecture: str) -> nn.Module:
    try:
        network = factory(**options)
    except Exception as error:
        message = f"{architecture} failed: {one_line(error)}. It must need no argument but num_classes."
        raise SetupError("unknown_model", message) from error
    if not isinstance(network, nn.Module):
        raise SetupError("unknown_model", f"{architecture} gave a {type(network).__name__}, not a torch module.")
    return network


def _normalises(network: nn.Module) -> bool:
    """Whether one of its layers holds what looks like the mean of its input's channels."""
    held = (getattr(module, name, None) for module in network.modules() for name in ("mean", "mu", "pixel_mean"))
    return any(
        isinstance(mean, float | list | tuple) or (isinstance(mean, Tensor) and mean.numel() in (1, 3)) for mean in held
    )


def _modules_under(folder: Path) -> dict[str, Path]:
    """The modules that were imported from `folder`, and not from an installed package, by their names in a profile."""
    files = {}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if inspect.ismodule(module) else None
        stem = name.replace(".", "/")
        for relative in (f"{stem}.py", f"{stem}/__init__.py"):
            if file == str(folder / relative):
                files[f"{CODE}/{relative}"] = Path(file)
    return dict(sorted(files.items()))
