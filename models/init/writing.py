"""Writes the profile for a user's classifier."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from pixrinse.models.errors import CallerError, explain
from pixrinse.models.init.labels import Names
from pixrinse.models.init.probes import fixed_size
from pixrinse.models.init.purifiers import for_one_size, output_sizes, purifiers_for
from pixrinse.models.loading.kinds.base import Found
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import DEFAULT_NAME, MANIFEST, Manifest, Profile

LABELS = "labels.txt"


@contextmanager
def drafting(out: Path) -> Iterator[Path]:
    """A folder to write in. Its files move to `out` if the block ends well, the manifest last."""
    is_new = not out.exists()
    if any(out.glob("[!.]*")):
        raise CallerError("folder_in_use", f"{out} is not empty. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=out, prefix=".") as draft:
            yield Path(draft).resolve()
            for path in sorted(Path(draft).iterdir(), key=lambda path: path.name == MANIFEST):
                path.rename(out / path.name)
    finally:
        if is_new:
            with suppress(OSError):  # It is not empty after a success.
                out.rmdir()


def write_profile(
    folder: Path, found: Found, classifier: Classifier, names: Names, mirror: bool, name: str | None, version: str
) -> Profile:
    """The built-in profile, with its classifier and its labels replaced, and its purifiers fitted to them."""
    built_in, preprocessing = Profile(), found.preprocessing
    size = preprocessing.geometry.size
    is_built_in = found.published and found.name == built_in.manifest.classifier
    purifiers = purifiers_for(built_in, size, mirror, is_built_in)
    sizes = {other for spec in purifiers.values() for other in output_sizes(spec.settings)}
    classifier_size = fixed_size(classifier, size, sizes)
    if classifier_size:
        purifiers = {name: for_one_size(spec, size) for name, spec in purifiers.items()}
    fields = {
        "name": name or _identifier(found.name),
        "version": version,
        "classifier": found.name,
        "classifier_kind": found.kind.name,
        "classifier_options": found.options,
        "classifier_code": list(found.code),
        "classifier_weights": None if is_built_in else found.kind.save(found, folder),
        "classifier_size": classifier_size,
        "classifier_channels": preprocessing.channels,
        "classifier_mean": preprocessing.mean,
        "classifier_std": preprocessing.std,
        "classifier_probabilities": classifier.probabilities,
        "labels": LABELS,
        "input": preprocessing.geometry,
        "purifiers": purifiers,
    }
    try:
        manifest = Manifest.model_validate(built_in.manifest.model_dump() | fields)
    except ValidationError as error:
        raise CallerError("invalid_request", f"The profile would not be valid: {explain(error)}") from error
    copies = dict(found.code)
    for spec in purifiers.values():
        copies |= {file: built_in.file(file) for file in (spec.weights, spec.classifier_weights) if file}
    for file, source in copies.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / file)
    (folder / LABELS).write_text("".join(", ".join(line) + "\n" for line in names), "utf-8")
    manifest.save(folder)
    return Profile(folder)


def _identifier(name: str) -> str:
    """The last part of a model's name, in the characters that a profile's name may have."""
    last = re.split(r"[/:]", name)[-1]
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", last).strip("_.-")[:64] or DEFAULT_NAME
