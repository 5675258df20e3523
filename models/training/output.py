"""The profile that a training run leaves."""

import shutil
from pathlib import Path
from typing import Any

from pixrinse.models.profile import Profile, PurifierSpec
from pixrinse.models.system.files import replacing


def write_profile(base: Profile, out: Path, trained: dict[str, PurifierSpec]) -> None:
    """`base`, with the trained purifiers added. The first becomes the default. Their files are in `out` already."""
    old = base.manifest
    own = old.classifier_weights and _copy(base.file(old.classifier_weights), out / "classifier.safetensors")
    surrogates = {
        name: _copy(base.file(file), out / f"surrogate-{number}.safetensors")
        for number, (name, file) in enumerate(old.surrogates.items())
    }
    taken = {name for spec in trained.values() for name in (spec.weights, spec.classifier_weights)}
    taken |= {own, *surrogates.values()}
    kept = {}
    for name in old.purifiers:
        files = {role: path.name for role, path in base.files(name).items()}
        if name not in trained and taken.isdisjoint(files.values()):
            kept[name] = carry_purifier(base, name, out, files)
    # A denoiser that has just been trained takes over the certificates.
    denoisers = [name for name, spec in trained.items() if spec.kind == "diffusion"]
    certifier = old.certifier if old.certifier in kept else None
    changes = {
        "certifier": denoisers[0] if denoisers else certifier,
        "classifier_weights": own,
        "surrogates": surrogates,
        "labels": _copy(base.folder / old.labels, out / f"labels{Path(old.labels).suffix}"),
        "purifiers": kept | trained,
        "default_purifier": next(iter(trained)),
    }
    old.model_copy(update=changes).save(out)


def carry_purifier(base: Profile, name: str, out: Path, files: dict[str, str]) -> PurifierSpec:
    """Its entry for a profile in `out`. Those of its files whose role is in `files` are copied, to the name given."""
    spec = base.manifest.purifiers[name]
    changes: dict[str, Any] = {
        role: _copy(path, out / files[role]) if role in files else None for role, path in base.files(name).items()
    }
    # A checkpoint may be gigabytes, so it stays where it is.
    settings = {key: str(value) if isinstance(value, Path) else value for key, value in base.settings(name).items()}
    return spec.model_copy(update=changes | {"settings": settings})


def _copy(source: Path, target: Path) -> str:
    with replacing(target) as draft:
        shutil.copyfile(source, draft)
    return target.name
