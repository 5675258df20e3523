"""Loads the classifiers that a profile names."""

from pathlib import Path

from pixrinse.models.errors import SetupError
from pixrinse.models.loading.architectures import create_network, put_weights
from pixrinse.models.loading.kinds import KINDS
from pixrinse.models.loading.kinds.timm import load_network
from pixrinse.models.loading.weightfiles import load_weights
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Profile


def load_classifier(profile: Profile, purifier: str = "none") -> Classifier:
    """The classifier that stands behind a purifier: the stock one, unless the profile adapts it."""
    lender = profile.classifier_profile(purifier)
    classifier = _load_stock(lender or profile)
    if path := profile.files(purifier).get("classifier_weights"):
        _adapt(classifier, lender or profile, path)
    return classifier


def _load_stock(profile: Profile) -> Classifier:
    manifest = profile.manifest
    if manifest.classifier_kind not in KINDS:
        raise SetupError("bad_profile", f"classifier_kind must be one of {', '.join(KINDS)}.")
    kind = KINDS[manifest.classifier_kind]
    classifier = Classifier(
        kind.load(profile),
        manifest.classifier_size or (manifest.input.size if kind.one_size else None),
        manifest.classifier_mean,
        manifest.classifier_std,
        channels=manifest.classifier_channels,
        probabilities=manifest.classifier_probabilities,
        plain=kind.plain,
    )
    classifier.check_size(manifest.classifier_size or manifest.input.size)
    if classifier.classes != len(profile.labels):
        raise SetupError(
            "bad_profile",
            f"{manifest.classifier_weights or manifest.classifier} has {classifier.classes} classes, "
            f"but {manifest.labels} names {len(profile.labels)}.",
        )
    return classifier


def _adapt(classifier: Classifier, profile: Profile, path: Path) -> None:
    tensors, notes = load_weights(path)
    if notes.get("classifier") != profile.classifier_id:
        raise SetupError("bad_profile", f"{path} adapts {notes.get('classifier')}, not {profile.classifier_id}.")
    put_weights(classifier.network, tensors, f"{path} does not fit {profile.manifest.classifier}", whole=False)


def load_surrogate(profile: Profile, name: str) -> Classifier:
    """With the profile's weights for it, if it has any. Otherwise it may know other classes than the profile's."""
    if own := profile.manifest.surrogates.get(name):
        return Classifier(load_network(profile, name, own), profile.manifest.classifier_size)
    return Classifier(create_network(name))
