"""Trains a classifier on a user's own classes, and writes a profile that serves it."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from pixrinse.models.datasets.labelled import Labelled, read_labelled
from pixrinse.models.defence import Defence
from pixrinse.models.errors import CallerError
from pixrinse.models.geometry import Geometry
from pixrinse.models.loading.architectures import create_network
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.loading.kinds.timm import preprocessing_of
from pixrinse.models.loading.weightfiles import save_weights
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.tensors import best_device
from pixrinse.models.training.checkpoints import CHECKPOINTS, checkpoint_in
from pixrinse.models.training.loop import Schedule
from pixrinse.models.training.output import (
    before_new_classifier,
    write_profile,
    write_stock_profile,
)
from pixrinse.models.training.scores import BATCH, MAX_IMAGES, TIME_SHARE, AccuracyTable, Attacked
from pixrinse.models.training.session import TrainingSession
from pixrinse.models.training.supervised import Examples, Prepare, fit_classifier, rows_of

MODEL = "resnet50.a1_in1k"


@dataclass(frozen=True)
class ClassifierOptions:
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
    """Each batch gets one of the purifier's looks, and each image a fresh draw of noise."""

    @torch.no_grad()
    def prepare(images: Tensor, labels: Tensor) -> Tensor:
        look = purifier.any_look()
        purified: Tensor = look(images, look.fresh_noise(images))
        return purified

    return prepare


def train_classifier(
    base: Profile,
    session: TrainingSession,
    options: ClassifierOptions,
    schedule: Schedule,
    say: Callable[[str], None] = print,
) -> AccuracyTable | None:
    """Calling it again with the same arguments resumes.

    With a purifier, a second copy of the classifier is trained on purified images, and the first stays as the
    undefended baseline. If `base` has its own classifier, and no other model is asked for, that is the first.
    """
    checkpoint_in(session.out, CHECKPOINTS)
    offered, size = base.manifest.purifiers.keys() - {"none"}, base.manifest.input.size
    if options.purifier and options.purifier not in offered:
        raise CallerError("unknown_purifier", f"The profile's purifiers are {', '.join(sorted(offered))}.")
    if options.purifier and options.size not in (None, size):
        raise CallerError("invalid_request", f"The profile's purifiers take {size} pixels. Leave out --size.")
    if options.purifier and base.manifest.classifier_weights and not options.model:
        if options.surrogate or options.enlarge or not options.pretrained:
            raise CallerError("invalid_request", "To train a new classifier in place of the profile's, give --model.")
        data = read_labelled(session.data, base.manifest.input, base.names, session.labels)
        training, stock = ClassifierTraining(data, session, options, schedule, new_stock=False), base
        say(training.summary())
    else:
        training, stock = _train_stock(base, session, options, schedule, say)
    if options.purifier:
        _train_behind(base, stock, options.purifier, training)
    return training.scores


class ClassifierTraining:
    """One data set and schedule, for each network that a run trains. They share its time equally."""

    def __init__(
        self, data: Labelled, session: TrainingSession, options: ClassifierOptions, schedule: Schedule, new_stock: bool
    ) -> None:
        """With `new_stock`, the run trains the undefended classifier too."""
        self.data, self.session, self.options, self.schedule = data, session, options, schedule
        self.device = best_device()
        self.kept, self.held = map(torch.from_numpy, data.split(options.holdout, options.seed))
        self.scores: AccuracyTable | None = None
        self._networks_left = new_stock + bool(options.surrogate) + bool(options.purifier)
        scored = self.held if len(self.held) else self.kept
        self._scored = scored[torch.randperm(len(scored), generator=torch.Generator().manual_seed(0))][:MAX_IMAGES]
        self._attacks_left = 2 * new_stock + bool(
            options.purifier
        )  # The stock classifier is attacked before and after.
        self._attack_seconds = TIME_SHARE * session.budget.seconds / self._attacks_left

    def summary(self) -> str:
        return f"{len(self.data.names)} classes: {len(self.kept)} images to train on, {len(self.held)} held out."

    def train(self, stem: str, classifier: Classifier, purifier: Purifier, notes: dict[str, Any]) -> str:
        """Gives the name of the file that holds the weights."""
        file, out, budget = f"{stem}.safetensors", self.session.out, self.session.budget
        examples = Examples.of(self.data, self.kept, self.device, self.options.mirror)
        run = asdict(self.options) | {"data": self.data.digest, "minutes": budget.minutes} | notes
        reserved = self._attacks_left * self._attack_seconds if budget.minutes and self.session.epsilon else 0
        seconds = (budget.left() - reserved) / self._networks_left
        self._networks_left -= 1
        prepare = purified_by(purifier.to(self.device))
        torch.manual_seed(self.options.seed)
        fit_classifier(
            classifier.to(self.device), examples, self.schedule, out / CHECKPOINTS / file, prepare, run, seconds
        )
        if not (out / file).exists():  # Written again, its bytes and so its identity could differ.
            save_weights(out / file, classifier.network.state_dict(), notes)
        return file

    def score(self, attacked: Classifier, models: dict[str, torch.nn.Module]) -> None:
        """Adds a row to the table for each of the `models`, under an attack on the classifier `attacked`."""
        if not self.session.epsilon:
            return
        # The first scoring settles how many images there is time for.
        seconds = self.session.budget.seconds if self.scores else self._attack_seconds
        images = Attacked.attacking(attacked.to(self.device), self._batches(), self.session.epsilon, seconds)
        self._scored = self._scored[: len(images.labels)]
        self._attacks_left -= 1
        self.scores = self.scores or AccuracyTable(
            len(self._scored), self.session.epsilon, held_out=bool(len(self.held))
        )
        self.scores.rows |= {title: images.accuracy(model.to(self.device)) for title, model in models.items()}

    def _batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        for rows in self._scored.split(BATCH):
            yield rows_of(self.data, rows, self.device)


def _train_stock(
    base: Profile, session: TrainingSession, options: ClassifierOptions, schedule: Schedule, say: Callable[[str], None]
) -> tuple[ClassifierTraining, Profile]:
    model, out = options.model or MODEL, session.out
    if options.surrogate == model:
        raise CallerError("invalid_request", "A surrogate must differ from the classifier. Choose another.")
    # Building each network first means that a wrong name costs no wait.
    config = create_network(model, pretrained=options.pretrained).pretrained_cfg
    if options.surrogate:
        create_network(options.surrogate, pretrained=options.pretrained)
    geometry = base.manifest.input if options.purifier else _geometry(config, options.size)
    data = read_labelled(session.data, geometry, options=session.labels)
    training = ClassifierTraining(data, session, options, schedule, new_stock=True)
    say(training.summary())
    labels = [name for name, *_ in data.names]
    inner = options.enlarge or (geometry.size if config.get("fixed_input_size") else None)

    def untrained(name: str) -> Classifier:
        torch.manual_seed(options.seed)
        classifier = Classifier(create_network(name, len(labels), inner, options.pretrained), inner)
        classifier.check_size(geometry.size)
        return classifier

    def train(stem: str, name: str, classifier: Classifier) -> str:
        notes = {"classifier": name, "size": inner or geometry.size, "labels": labels}
        return training.train(stem, classifier, Purifier(geometry.size), notes)

    classifier = untrained(model)
    training.score(classifier, {"Before (a new last layer)": classifier})
    weights = train("classifier", model, classifier)
    training.score(classifier, {"After (undefended)": classifier})
    surrogates = {}
    if options.surrogate:
        surrogates[options.surrogate] = train("surrogate-0", options.surrogate, untrained(options.surrogate))
    fields = {"classifier": model, "classifier_weights": weights, "classifier_size": inner, "surrogates": surrogates}
    return training, write_stock_profile(base, out, labels, geometry, fields)


def _train_behind(base: Profile, stock: Profile, name: str, training: ClassifierTraining) -> None:
    out, purifier, start = training.session.out, load_purifier(base, name), load_classifier(stock)
    notes = {"classifier": stock.classifier_id, "purifier_profile": base.fingerprint}
    classifier = copy.deepcopy(start)
    weights = training.train("purified-classifier", classifier, purifier, notes)
    training.score(
        start, {f"Before ({name})": Defence(purifier, start), f"After ({name})": Defence(purifier, classifier)}
    )
    write_profile(stock, out, {name: before_new_classifier(base, name, out, weights)})


def _geometry(config: dict[str, Any], size: int | None) -> Geometry:
    return Geometry(size=size, resize=size) if size else preprocessing_of(config).geometry
