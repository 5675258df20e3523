"""timm's classifiers: by name, from a repository or folder in its format, or as an architecture."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from timm.data.config import resolve_data_config
from torch import nn

from pixrinse.models.errors import SetupError
from pixrinse.models.geometry import BLACK, Geometry, interpolation_like
from pixrinse.models.loading.architectures import create_network, network_from
from pixrinse.models.loading.hub import model_config
from pixrinse.models.loading.kinds.base import Found, Kind, Preprocessing, Shape, square_side, usual_preprocessing
from pixrinse.models.loading.weightfiles import load_weights
from pixrinse.models.profile import Profile
from pixrinse.models.system.messages import one_line

FITS = {"squash": "squash", "border": "pad"}


class Timm(Kind):
    name = "timm"

    def read(self, source: str, size: int | None) -> Found | None:
        name = source.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")
        if not Path(source).exists() and timm.is_model(name) and "/" not in name:
            found = self._found(name, _pretrained(name, name), options={})
            config = found.network.pretrained_cfg
            return replace(found, name=f"{config['architecture']}.{config['tag']}", published=True)
        config = model_config(source)
        if "architecture" not in config:
            return None
        located = f"local-dir:{source}" if Path(source).is_dir() else f"hf-hub:{source.split(':')[-1]}"
        return self._found(config["architecture"], _pretrained(located, source), config.get("model_args") or {})

    def build(self, architecture: str, shape: Shape) -> Found | None:
        name = architecture.removeprefix("timm/").removeprefix("timm:")
        if "/" in name or ":" in name or not timm.is_model(name):
            return None
        options = {"in_chans": 1} if shape.grey else {}
        network = create_network(name, shape.classes or 2, shape.size, pretrained=False, options=options)
        if shape.size or shape.grey:
            size = shape.size or network.pretrained_cfg["input_size"][-1]
            network.pretrained_cfg["input_size"] = (1 if shape.grey else 3, size, size)
            usual = usual_preprocessing(size, shape.grey)
            if not shape.grey:
                usual = replace(usual, mean=network.pretrained_cfg["mean"], std=network.pretrained_cfg["std"])
            return Found(self, name, network, usual, options=options)
        return Found(self, name, network, preprocessing_of(network.pretrained_cfg))

    def load(self, profile: Profile) -> Any:
        manifest = profile.manifest
        return load_network(profile, manifest.classifier, manifest.classifier_weights, manifest.classifier_options)

    def _found(self, name: str, network: Any, options: dict[str, Any]) -> Found:
        config = network.pretrained_cfg
        if not network.num_classes:
            raise SetupError(
                "unknown_model", f"{name} is no classifier: it has no last layer, and gives only features."
            )
        preprocessing = preprocessing_of(config)
        return Found(
            self, name, network, preprocessing, stated={"geometry", "colour"}, options=options, labels=_labels(config)
        )


def load_network(profile: Profile, name: str, file: str | None, options: dict[str, Any] | None = None) -> Any:
    """A timm network with the weights in one of the profile's files, or else with its published ones."""
    size = profile.manifest.classifier_size
    if file is None:
        return create_network(name, size=size, options=options)
    path = profile.file(file)
    tensors, notes = load_weights(path, foreign=True)
    _check_notes(profile, name, path, notes)
    return network_from(name, tensors, path, size, options)


def preprocessing_of(config: dict[str, Any]) -> Preprocessing:
    """What timm's own evaluation does for a model with this `pretrained_cfg`."""
    data = resolve_data_config(pretrained_cfg=config)
    channels, height, width = data["input_size"]
    size = square_side(height, width)
    mean, std = tuple(data["mean"][:channels]), tuple(data["std"][:channels])
    fit = FITS.get(data["crop_mode"], "crop")
    fill = [round(255 * value) for value in mean * (3 // channels)] if fit == "pad" else BLACK
    geometry = Geometry.model_validate(
        {
            "size": size,
            "resize": max(size, int(size / data["crop_pct"])),
            "interpolation": interpolation_like(data["interpolation"]),
            "fit": fit,
            "fill": fill,
            "rounding": "nearest",
        }
    )
    return Preprocessing(geometry, "grey" if channels == 1 else "rgb", mean, std)


def _pretrained(located: str, source: str) -> nn.Module:
    try:
        network: nn.Module = timm.create_model(located, pretrained=True)
    except Exception as error:  # The hub, the readers of each format and timm all have errors of their own.
        raise SetupError("unknown_model", f"timm cannot load {source}: {one_line(error)}") from error
    return network


def _labels(config: dict[str, Any]) -> list[str] | None:
    """timm lists a short name for each class, or a table of them by index, and may describe each one."""
    names, descriptions = config.get("label_names"), config.get("label_descriptions") or {}
    if isinstance(names, dict):
        names = [names[index] for index in sorted(names, key=int)]
    return [f"{descriptions[name]}, {name}" if name in descriptions else str(name) for name in names] if names else None


def _check_notes(profile: Profile, name: str, path: Path, notes: dict[str, Any]) -> None:
    """What `train classifier` recorded catches mistakes that no shape would. Classes may be renamed, but not moved."""
    size = profile.manifest.classifier_size or profile.manifest.input.size
    for key, stated in {"classifier": name, "size": size}.items():
        if notes.get(key, stated) != stated:
            raise SetupError("bad_profile", f"{path} was trained with {key} {notes[key]}; the profile says {stated}.")
    trained = {label: index for index, label in enumerate(notes.get("labels", []))}
    if len(trained) != len(profile.labels):
        return
    for index, label in enumerate(profile.labels):
        if trained.get(label, index) != index:
            raise SetupError(
                "bad_profile",
                f"{path} was trained with {label!r} as class {trained[label]}, "
                f"but {profile.manifest.labels} has it as class {index}.",
            )
