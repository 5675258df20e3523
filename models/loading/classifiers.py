"""Loads the classifiers that a profile names."""

from pathlib import Path
from typing import Any

from pixrinse.models.errors import SetupError
from pixrinse.models.loading.architectures import create_network, network_from, put_weights
from pixrinse.models.loading.weightfiles import load_weights
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Profile


def load_classifier(profile: Profile, purifier: str = "none") -> Classifier:
    """The classifier that stands behind a purifier: the stock one, unless the profile adapts it."""
    manifest = profile.manifest
    network = _network(profile, manifest.classifier, manifest.classifier_weights)
    if network.num_classes != len(profile.labels):
        raise SetupError(
            "bad_profile",
            f"{manifest.classifier_weights or manifest.classifier} has {network.num_classes} classes, "
            f"but {manifest.labels} names {len(profile.labels)}.",
        )
    if path := profile.files(purifier).get("classifier_weights"):
        tensors, notes = load_weights(path)
        if notes.get("classifier") != profile.classifier_id:
            raise SetupError("bad_profile", f"{path} adapts {notes.get('classifier')}, not {profile.classifier_id}.")
        put_weights(network, tensors, f"{path} does not fit {manifest.classifier}", whole=False)
    classifier = Classifier(network, manifest.classifier_size, manifest.classifier_mean, manifest.classifier_std)
    if (size := manifest.classifier_size or manifest.input.size) != network.pretrained_cfg["input_size"][-1]:
        classifier.check_size(size)
    return classifier


def load_surrogate(profile: Profile, name: str) -> Classifier:
    """With the profile's weights for it, if it has any. Otherwise it may know other classes than the profile's."""
    if own := profile.manifest.surrogates.get(name):
        return Classifier(_network(profile, name, own), profile.manifest.classifier_size)
    return Classifier(create_network(name))


def _network(profile: Profile, name: str, file: str | None) -> Any:
    if file is None:
        return create_network(name, size=profile.manifest.classifier_size)
    path = profile.file(file)
    tensors, notes = load_weights(path, foreign=True)
    _check_notes(profile, name, path, notes)
    return network_from(name, tensors, path, profile.manifest.classifier_size)


def _check_notes(profile: Profile, name: str, path: Path, notes: dict[str, Any]) -> None:
    """What `train classifier` recorded catches mistakes that no shape would. Classes may be renamed, but not moved."""
    size = profile.manifest.classifier_size or profile.manifest.input.size
    for key, stated in {"classifier": name, "size": size}.items():
        if notes.get(key, stated) != stated:
            raise SetupError("bad_profile", f"{path} was trained with {key} {notes[key]}; the profile says {stated}.")
    trained = {label: index for index, label in enumerate(notes.get("labels", []))}
    for index, label in enumerate(profile.labels if len(trained) == len(profile.labels) else []):
        if trained.get(label, index) != index:
            raise SetupError(
                "bad_profile",
                f"{path} was trained with {label!r} as class {trained[label]}, "
                f"but {profile.manifest.labels} has it as class {index}.",
            )
