"""Trains a classifier on a user's own classes, and writes a profile that serves it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pixrinse.models.datasets.labelled import Labelled, read_labelled
from pixrinse.models.defence import Defence
from pixrinse.models.errors import CallerError
from pixrinse.models.geometry import Geometry
from pixrinse.models.loading.architectures import create_network
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.loading.weightfiles import save_weights
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Manifest, Profile, PurifierSpec
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.tensors import best_device, to_images
from pixrinse.models.training.checkpoints import checkpoint_in
from pixrinse.models.training.loop import Schedule
from pixrinse.models.training.output import carry_purifier, write_profile
from pixrinse.models.training.supervised import Examples, Prepare, fit_classifier

MODEL = "resnet50.a1_in1k"
CHECKPOINTS = "checkpoints"


@dataclass(frozen=True)
class Job:
    model: str | None = None
    pretrained: bool = True
    size: int | None = None
    enlarge: int | None = None
    purifier: str | None = None
    surrogate: str | None = None
    holdout: float = 0.1
    mirror: bool = True
    seed: int = 0


def purified_by(purifier: Purifier) -> Prepare:
    """Each image gets a fresh draw of noise."""

    @torch.no_grad()
    def prepare(images: Tensor, labels: Tensor) -> Tensor:
        purified: Tensor = purifier(images, purifier.fresh_noise(images))
        return purified

    return prepare


def train_classifier(
    base: Profile, source: Path, out: Path, job: Job, schedule: Schedule, say: Callable[[str], None] = print
) -> None:
    """Calling it again with the same arguments resumes.

    With a purifier, a second copy of the classifier is trained on purified images, and the first stays as the
    undefended baseline. If `base` has its own classifier, and no other model is asked for, that is the first.
    """
    checkpoint_in(out, CHECKPOINTS)
    if job.purifier and job.purifier not in (offered := base.manifest.purifiers.keys() - {"none"}):
        raise CallerError("unknown_purifier", f"The profile's purifiers are {', '.join(sorted(offered))}.")
    if job.purifier and job.size not in (None, size := base.manifest.input.size):
        raise CallerError("invalid_request", f"The profile's purifiers take {size} pixels. Leave out --size.")
    if job.purifier and base.manifest.classifier_weights and not job.model:
        if job.surrogate or job.enlarge or not job.pretrained:
            raise CallerError("invalid_request", "To train a new classifier in place of the profile's, give --model.")
        stock = base
        training = ClassifierTraining(read_labelled(source, base.manifest.input, base.names), out, job, schedule, say)
    else:
        training, stock = _train_stock(base, source, out, job, schedule, say)
    if job.purifier:
        _train_behind(base, stock, job.purifier, training)


class ClassifierTraining:
    """One data set and schedule, for each network that a job trains."""

    def __init__(self, data: Labelled, out: Path, job: Job, schedule: Schedule, say: Callable[[str], None]) -> None:
        self.data, self.out, self.job, self.schedule, self.say = data, out, job, schedule, say
        self.device = best_device()
        self.kept, self.held = map(torch.from_numpy, data.split(job.holdout, job.seed))
        say(f"{len(data.names)} classes: {len(self.kept)} images to train on, {len(self.held)} held out.")

    def train(self, stem: str, classifier: Classifier, purifier: Purifier, notes: dict[str, Any]) -> str:
        """Gives the name of the file that holds the weights."""
        file = f"{stem}.safetensors"
        defence = Defence(purifier, classifier).to(self.device)
        examples = Examples(len(self.kept), lambda batch: self._draw(self.kept[batch.cpu()]), self.job.mirror)
        run = asdict(self.job) | {"data": self.data.digest} | notes
        torch.manual_seed(self.job.seed)
        fit_classifier(classifier, examples, self.schedule, self.out / CHECKPOINTS / file, purified_by(purifier), run)
        if not (self.out / file).exists():  # Written again, its bytes and so its identity could differ.
            save_weights(self.out / file, classifier.network.state_dict(), notes)
        if count := len(self.held):
            batches = map(self._draw, self.held.split(self.schedule.batch))
            correct = sum(int((defence(images).argmax(1) == labels).sum()) for images, labels in batches)
            self.say(f"{stem}: {correct} of {count} clean held-out images are right ({correct / count:.1%}).")
        return file

    def _draw(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        pixels, labels = (
            torch.from_numpy(array)[rows].to(self.device) for array in (self.data.pixels, self.data.labels)
        )
        return to_images(pixels), labels


def _train_stock(
    base: Profile, source: Path, out: Path, job: Job, schedule: Schedule, say: Callable[[str], None]
) -> tuple[ClassifierTraining, Profile]:
    model = job.model or MODEL
    if job.surrogate == model:
        raise CallerError("invalid_request", "A surrogate must differ from the classifier. Choose another.")
    # Building each network first means that a wrong name costs no wait.
    config, *_ = (create_network(n, pretrained=job.pretrained).pretrained_cfg for n in (model, job.surrogate) if n)
    geometry = base.manifest.input if job.purifier else _geometry(config, job.size)
    data = read_labelled(source, geometry)
    training, labels = ClassifierTraining(data, out, job, schedule, say), [name for name, *_ in data.names]
    inner = job.enlarge or (geometry.size if config.get("fixed_input_size") else None)

    def train(stem: str, name: str) -> str:
        torch.manual_seed(job.seed)
        classifier = Classifier(create_network(name, len(labels), inner, job.pretrained), inner)
        classifier.check_size(geometry.size)
        notes = {"classifier": name, "size": inner or geometry.size, "labels": labels}
        return training.train(stem, classifier, Purifier(geometry.size), notes)

    manifest = Manifest(
        format_version=2,
        classifier=model,
        classifier_weights=train("classifier", model),
        classifier_size=inner,
        surrogates={job.surrogate: train("surrogate-0", job.surrogate)} if job.surrogate else {},
        labels="labels.txt",
        input=geometry,
        purifiers=_weightless(base),
        default_purifier="none",
    )
    (out / manifest.labels).write_text("".join(f"{label}\n" for label in labels), "utf-8")
    manifest.save(out)
    return training, Profile(out.resolve())


def _train_behind(base: Profile, stock: Profile, name: str, training: ClassifierTraining) -> None:
    notes = {"classifier": stock.classifier_id, "purifier_profile": base.fingerprint}
    adapted = training.train("purified-classifier", load_classifier(stock), load_purifier(base, name), notes)
    spec = carry_purifier(base, name, training.out, {"weights": "purifier.safetensors"})
    changes = {"classifier_weights": adapted, "detection_threshold": None}  # A threshold suits only its classifier.
    write_profile(stock, training.out, {name: spec.model_copy(update=changes)})


def _weightless(base: Profile) -> dict[str, PurifierSpec]:
    return {name: spec for name, spec in base.manifest.purifiers.items() if not (base.files(name) or spec.on_demand)}


def _geometry(config: dict[str, Any], size: int | None) -> Geometry:
    if size:
        return Geometry(size=size, resize=size)
    size = config["input_size"][-1]
    interpolation = "bilinear" if config["interpolation"] == "bilinear" else "bicubic"
    return Geometry.model_validate(
        {"size": size, "resize": max(size, int(size / config["crop_pct"])), "interpolation": interpolation}
    )
