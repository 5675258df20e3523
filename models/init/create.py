"""The steps of `pixrinse init`: read the model, say what was inferred, check it, and write its profile."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from pixrinse.models.datasets.labelled import read_labelled
from pixrinse.models.datasets.records import LabelOptions
from pixrinse.models.defence import load_defence
from pixrinse.models.errors import CallerError, SetupError
from pixrinse.models.init.check import LabelledImages, likely_cause, score
from pixrinse.models.init.labels import Names, choose_labels, classes_in
from pixrinse.models.init.preprocessing import Overrides, describe_colour, describe_geometry
from pixrinse.models.init.probes import answer_alike, probed, wrapped
from pixrinse.models.init.sources import read_source
from pixrinse.models.init.writing import drafting, write_profile
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.loading.kinds.base import Found, Preprocessing
from pixrinse.models.loading.labels import is_imagenet
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import DEFAULT_VERSION, Profile
from pixrinse.models.tensors import limit_threads

POOR = 0.5  # An accuracy under this is remarked on, even with no cause to name.
KEPT = 0.9  # So is a defence that keeps less than this share of it.
MIRROR_IMAGES, MIRROR_KEPT = 50, 0.97  # What it takes to show that mirroring does no harm.

Say = Callable[[str, str], None]  # A topic, and a line about it.


@dataclass(frozen=True)
class InitOptions:
    """The options of `pixrinse init`."""

    source: str
    architecture: str | None = None
    key: str | None = None
    labels: Path | None = None
    overrides: Overrides = field(default_factory=Overrides)
    mirror: bool | None = None
    name: str | None = None
    version: str = DEFAULT_VERSION
    data: Path | None = None
    label_options: LabelOptions = field(default_factory=LabelOptions)
    limit: int = 100


@dataclass(frozen=True)
class Scored:
    sample: LabelledImages
    correct: Tensor  # Which of its images the undefended classifier gets right.


def create_profile(options: InitOptions, out: Path, say: Say = print) -> Profile:
    """Writes a profile into `out`, which must be new or empty. After a failure, it is as it was."""
    limit_threads()
    with drafting(out) as draft:
        found = read_source(options.source, options.architecture, options.overrides.size, options.key)
        inferred = found.preprocessing
        found.preprocessing = options.overrides.applied_to(inferred)
        found.published &= found.preprocessing == inferred
        classifier = probed(found)
        in_data = partial(classes_in, options.data, options.label_options)
        names, origin = choose_labels(classifier.classes, options.labels, found.labels, in_data)
        _describe(found, inferred, say)
        say("Classes", f"{len(names)}, {origin}")

        scored = None
        if options.data:
            data = read_labelled(
                options.data, found.preprocessing.geometry, names, options.label_options, options.limit
            )
            scored = _check(LabelledImages.of(data, options.limit), found, classifier, names, say)
        mirror = _may_mirror(names, classifier, scored, say) if options.mirror is None else options.mirror

        profile = write_profile(draft, found, classifier, names, mirror, options.name, options.version)
        if not answer_alike(load_classifier(profile), classifier, profile.manifest.input.size):
            raise SetupError("unknown_model", "The model gives other answers once it is saved and loaded again.")
        say("Purifier", profile.manifest.default_purifier)
        if scored:
            _check_defence(profile, scored, say)
    return Profile(out)


def _describe(found: Found, inferred: Preprocessing, say: Say) -> None:
    def origin(part: str, changed: bool) -> str:
        source = "From the model" if part in found.stated else "Assumed"
        return f"{source}, apart from your options" if changed else source

    final = found.preprocessing
    reshaped = final.geometry != inferred.geometry
    recoloured = replace(final, geometry=inferred.geometry) != inferred
    say("Model", f"{found.name} ({found.kind.name})")
    for note in found.notes:
        say("", note)
    say("Geometry", f"{describe_geometry(final.geometry)}. {origin('geometry', reshaped)}")
    say("Colour", f"{describe_colour(final)}. {origin('colour', recoloured)}")


def _check(sample: LabelledImages, found: Found, classifier: Classifier, names: Names, say: Say) -> Scored:
    """Scores the classifier. If other settings are clearly better, it refuses these."""
    predicted = sample.logits(classifier).argmax(1)
    correct = predicted == sample.labels
    say("Accuracy", f"{score(correct)} undefended")
    cause = likely_cause(
        sample,
        predicted,
        [shown for shown, *_ in names],
        found.preprocessing,
        lambda preprocessing: wrapped(found, preprocessing, classifier.probabilities),
    )
    if cause:
        raise CallerError(
            "poor_accuracy",
            f"The accuracy is poor, so no profile was written. The likely cause is {cause.name}. "
            f"With that changed, it is {score(cause.correct)}.\n{cause.advice}",
        )
    if correct.float().mean() < POOR:
        say("", "That is poor, and no usual mean, range, channel order or label order explains it.")
        say("", "Check --architecture, --size and --fit, and that the images are of the model's classes.")
    return Scored(sample, correct)


def _may_mirror(names: Names, classifier: Classifier, scored: Scored | None, say: Say) -> bool:
    """A purifier that flips images would misread digits, text and signs. So it flips only where that does no harm."""
    if is_imagenet(names):
        return True
    if scored is None or len(scored.correct) < MIRROR_IMAGES:
        say("Mirroring", "off. If a mirror image always has the same class, --mirror defends better")
        return False
    flipped = scored.sample.correct(lambda images: classifier(images.flip(-1)))
    mirror = bool(flipped.sum() >= MIRROR_KEPT * scored.correct.sum())
    say("Mirroring", f"{'on' if mirror else 'off'}, as the accuracy on mirror images is {score(flipped)}")
    return mirror


def _check_defence(profile: Profile, scored: Scored, say: Say) -> None:
    torch.manual_seed(0)
    correct = scored.sample.correct(load_defence(profile))
    say("Accuracy", f"{score(correct)} defended")
    if correct.sum() < KEPT * scored.correct.sum():
        say("", "The shipped purifier was trained on photos. `pixrinse train pix2pix` fits one to your images.")
