"""The profile that a training run leaves."""

import shutil
from pathlib import Path

from pixrinse.models.files import replacing
from pixrinse.models.profile import MANIFEST, Profile, PurifierSpec


def write_profile(base: Profile, out: Path, trained: dict[str, PurifierSpec]) -> None:
    """`base`, with the trained purifiers added. The first becomes the default. Their files are in `out` already."""
    taken = {name for spec in trained.values() for name in (spec.weights, spec.classifier_weights) if name}
    kept = {}
    for name, spec in base.manifest.purifiers.items():
        files = {role: Path(path) for role, path in base.files(name).items()}
        if name in trained or any(path.name in taken for path in files.values()):
            continue
        for path in files.values():
            shutil.copyfile(path, out / path.name)
        settings = dict(spec.settings)
        if "checkpoint" in settings and (folder := base.folder / str(settings["checkpoint"])).is_dir():
            settings["checkpoint"] = str(folder)  # It may be gigabytes, so it stays where it is.
        kept[name] = spec.model_copy(update={role: path.name for role, path in files.items()} | {"settings": settings})
    shutil.copyfile(base.folder / base.manifest.labels, out / "labels.txt")
    changes = {"labels": "labels.txt", "purifiers": kept | trained, "default_purifier": next(iter(trained))}
    with replacing(out / MANIFEST) as draft:
        draft.write_text(base.manifest.model_copy(update=changes).model_dump_json(indent=2, exclude_none=True) + "\n")
