"""The profile that a training run leaves."""

import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

from pixrinse.models.geometry import Geometry
from pixrinse.models.profile import MANIFEST, Manifest, Profile, PurifierSpec
from pixrinse.models.system.files import replacing
from pixrinse.models.training.checkpoints import CHECKPOINT

LABELS = "labels.txt"


class Copier:
    """Copies files into a new profile. Each is copied once, and never over another of the same name."""

    def __init__(self, out: Path, taken: Iterable[str]) -> None:
        self.out = out.resolve()
        self._taken = {name.casefold() for name in (MANIFEST, CHECKPOINT, *taken)}
        self._names: dict[Path, str] = {}

    def copy(self, source: Path) -> str:
        """Gives the file's name in the new profile."""
        if source.parent == self.out:
            self._taken.add(source.name.casefold())
            return source.name
        if source not in self._names:
            numbered = (source.with_stem(f"{source.stem}-{number}").name for number in count(2))
            name = source.name
            while name.casefold() in self._taken:
                name = next(numbered)
            self._taken.add(name.casefold())
            self._names[source] = name
            copy_file(source, self.out / name)
        return self._names[source]


def write_stock_profile(
    base: Profile, out: Path, labels: list[str], geometry: Geometry, classifier: dict[str, Any]
) -> Profile:
    """An undefended profile for a new classifier, with those of `base`'s purifiers that need no weights.

    `classifier` has the manifest's fields that describe it. Its files are in `out` already.
    """
    offered = base.manifest.purifiers
    weightless = {
        name: spec for name, spec in offered.items() if not (base.files(name) or spec.own_classifier or spec.on_demand)
    }
    manifest = Manifest(
        format_version=2, labels=LABELS, input=geometry, purifiers=weightless, default_purifier="none", **classifier
    )
    (out / LABELS).write_text("".join(f"{label}\n" for label in labels), "utf-8")
    manifest.save(out)
    return Profile(out)


def write_profile(base: Profile, out: Path, trained: dict[str, PurifierSpec]) -> None:
    """`base`, with the trained purifiers added. The first becomes the default. Their files are in `out` already."""
    old = base.manifest
    written = [name for spec in trained.values() for name in (spec.weights, spec.classifier_weights) if name]
    copier = Copier(out, written)
    for name in old.classifier_code:  # Python finds these by their names.
        copy_file(base.file(name), out / name)
    changes = {
        "classifier_weights": old.classifier_weights and copier.copy(base.file(old.classifier_weights)),
        "surrogates": {name: copier.copy(base.file(file)) for name, file in old.surrogates.items()},
        "labels": copier.copy(base.folder / old.labels),
    }
    kept = {}
    for name in old.purifiers:
        if name not in trained:
            kept[name] = carried(base, name, {role: copier.copy(path) for role, path in base.files(name).items()})
            if lender := base.classifier_profile(name):
                copy_profile(lender, out / str(kept[name].classifier_profile))
    # A denoiser that has just been trained takes over the certificates.
    denoisers = [name for name, spec in trained.items() if spec.kind == "diffusion"]
    certifier = old.certifier if old.certifier in kept else None
    purifiers = {
        "certifier": denoisers[0] if denoisers else certifier,
        "purifiers": kept | trained,
        "default_purifier": next(iter(trained)),
    }
    old.model_copy(update=changes | purifiers).save(out)


def carried(base: Profile, name: str, files: dict[str, str]) -> PurifierSpec:
    """A purifier's entry for another profile, where it has these `files`, by their roles."""
    # A checkpoint may be gigabytes, so it stays where it is.
    settings = {key: str(value) if isinstance(value, Path) else value for key, value in base.settings(name).items()}
    return base.manifest.purifiers[name].model_copy(update={**files, "settings": settings})


def before_new_classifier(base: Profile, name: str, out: Path, classifier_weights: str) -> PurifierSpec:
    """The entry for one of `base`'s purifiers in the profile at `out`, where a newly trained classifier follows it."""
    files = {"classifier_weights": classifier_weights}
    if weights := base.files(name).get("weights"):
        files["weights"] = "purifier.safetensors"
        copy_file(weights, out / files["weights"])
    suited_to_the_old = {"detection_threshold": None, "classifier_profile": None, "dial": 0, "hardened_epsilon": None}
    return carried(base, name, files).model_copy(update=suited_to_the_old)


def copy_profile(profile: Profile, target: Path) -> None:
    if profile.folder != target.resolve():
        shutil.copytree(profile.folder, target, ignore=shutil.ignore_patterns("checkpoint*"), dirs_exist_ok=True)


def copy_file(source: Path, target: Path) -> None:
    with replacing(target) as draft:
        shutil.copyfile(source, draft)
