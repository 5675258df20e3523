"""The standard classifier, from which hardening starts: the profile's own, or a new one for the data's classes."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pixrinse.models.datasets.classes import some
from pixrinse.models.datasets.labelled import Labelled, Outline, outline, read_labelled
from pixrinse.models.errors import CallerError
from pixrinse.models.geometry import Geometry
from pixrinse.models.hardening.data import Data
from pixrinse.models.hardening.last_layer import fit_last_layer
from pixrinse.models.hardening.options import HardeningOptions
from pixrinse.models.loading.architectures import create_network
from pixrinse.models.loading.kinds.base import WEIGHTS
from pixrinse.models.loading.kinds.timm import preprocessing_of
from pixrinse.models.loading.weightfiles import load_weights, save_weights
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.networks.small import SmallCnn
from pixrinse.models.profile import Profile
from pixrinse.models.tensors import best_device
from pixrinse.models.training.checkpoints import CHECKPOINTS, refuse_other_run
from pixrinse.models.training.loop import Schedule
from pixrinse.models.training.output import write_stock_profile
from pixrinse.models.training.session import TrainingSession
from pixrinse.models.training.supervised import fit_classifier

MODEL = "resnet18.a1_in1k"
SMALL_SIDES = range(8, 49)  # Grey images of these sizes get the small network.
LEAST_PRETRAINED_SIDE = 64  # Smaller images are enlarged, as a network for photos would shrink them to nothing.
TIME_SHARE = 0.1  # The most of the budget that a new standard classifier takes.
PASSES_IN_AN_EPOCH = 4  # Training on an image takes about this many times as long as classifying it.
SCHEDULE = Schedule(epochs=5, batch=32, rate=1e-4)
SMALL_SCHEDULE = Schedule(epochs=10, batch=32, rate=3e-3)


def prepare_standard(
    base: Profile, session: TrainingSession, options: HardeningOptions, say: Callable[[str], None]
) -> tuple[Profile, Data]:
    """The profile of the standard classifier, and the data at its input size."""
    found = outline(session.data, session.labels)
    is_small = found.is_grey and found.side in SMALL_SIDES
    mirror = not is_small if options.mirror is None else options.mirror  # Those are mostly digits and letters.
    has_other_classes = base.knows_imagenet and found.classes != len(base.labels)
    if options.model or (has_other_classes and not options.robust):
        new = NewClassifier(options, found, is_small and not options.model)
        data = Data.of(read_labelled(session.data, new.geometry, options=session.labels), options, mirror)
        say(f"Training a standard {new.name} for the data's {len(data.images.names)} classes.")
        return new.train(base, data, session), data
    images = read_labelled(session.data, base.manifest.input, base.names, session.labels)
    if not options.robust:
        _require_every_class(base, images)
    say(f"The standard classifier is the profile's, {base.manifest.classifier}.")
    return base, Data.of(images, options, mirror)


def _require_every_class(base: Profile, images: Labelled) -> None:
    present = set(images.labels.tolist())
    missing = [repr(label) for index, label in enumerate(base.labels) if index not in present]
    if missing:
        raise CallerError(
            "bad_labels",
            f"The data has no image of {some(missing)}, so the hardened classifier would never give that answer. "
            "Add some, or give --model to train a new classifier for the data's classes alone.",
        )


class NewClassifier:
    """A network that suits the images, and the manifest's fields for it."""

    def __init__(self, options: HardeningOptions, found: Outline, is_small: bool) -> None:
        self.options, self.is_small = options, is_small
        self.name = "small-cnn" if is_small else options.model or MODEL
        self.geometry = Geometry(size=found.side, resize=found.side)  # Epsilon is measured on these pixels.
        self.inner_size = None
        if not is_small:
            config = create_network(self.name).pretrained_cfg
            published = preprocessing_of(config).geometry
            if found.side >= published.size:
                self.geometry = published
            if config.get("fixed_input_size"):
                self.inner_size = published.size
            elif found.side < LEAST_PRETRAINED_SIDE:
                self.inner_size = LEAST_PRETRAINED_SIDE

    def train(self, base: Profile, data: Data, session: TrainingSession) -> Profile:
        """Its profile stays among the checkpoints, so that an interrupted run leaves nothing undefended to serve."""
        folder = session.out / CHECKPOINTS / "standard"
        labels = [name for name, *_ in data.images.names]
        torch.manual_seed(self.options.seed)
        classifier, fields = self._untrained(len(labels))
        notes = {"classifier": self.name, "size": self.inner_size or self.geometry.size, "labels": labels}
        notes |= {"data": data.images.digest, "holdout": self.options.holdout, "seed": self.options.seed}
        notes |= {"mirror": data.training.mirror, "minutes": session.budget.minutes}
        if (folder / WEIGHTS).exists():
            refuse_other_run(session.out, load_weights(folder / WEIGHTS)[1], notes)
        else:
            folder.mkdir(parents=True, exist_ok=True)
            classifier.check_size(self.geometry.size)
            self._fit(
                classifier.to(best_device()),
                data,
                session.out / CHECKPOINTS / "standard.safetensors",
                notes,
                TIME_SHARE * session.budget.seconds,
            )
            save_weights(folder / WEIGHTS, classifier.network.state_dict(), notes)
        fields |= {"classifier": self.name, "classifier_weights": WEIGHTS}
        return write_stock_profile(base, folder, labels, self.geometry, fields)

    def _fit(self, classifier: Classifier, data: Data, path: Path, notes: dict[str, Any], seconds: float) -> None:
        """A pretrained network gets its last layer first, and the rest only if there is time for a whole epoch."""
        end = time.monotonic() + seconds
        last_layer = None if self.is_small else classifier.network.get_classifier()
        if isinstance(last_layer, nn.Linear):
            pass_seconds = fit_last_layer(classifier, last_layer, data.training, seconds / 2)
            if end - time.monotonic() < PASSES_IN_AN_EPOCH * pass_seconds:
                return
        schedule = SMALL_SCHEDULE if self.is_small else SCHEDULE
        fit_classifier(classifier, data.training, schedule, path, notes=notes, seconds=end - time.monotonic())

    def _untrained(self, classes: int) -> tuple[Classifier, dict[str, Any]]:
        if self.is_small:
            classifier = Classifier(SmallCnn(self.geometry.size, classes), channels="grey")
            return classifier, {"classifier_kind": "small", "classifier_channels": "grey"}
        network = create_network(self.name, classes, self.inner_size)
        return Classifier(network, self.inner_size), {"classifier_size": self.inner_size}
