"""Trains a purifier, and writes a profile that serves it."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from pixrinse.models.assurance.thresholds import calibrate
from pixrinse.models.defence import load_defence
from pixrinse.models.errors import CallerError
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.profile import Profile, PurifierSpec
from pixrinse.models.tensors import best_device, gradient_dtype
from pixrinse.models.training.checkpoints import checkpoint_in
from pixrinse.models.training.loop import TrainingTask, train
from pixrinse.models.training.output import write_profile
from pixrinse.models.training.photos import HeldOut, Photos
from pixrinse.models.training.scores import BATCH, MAX_IMAGES, TIME_SHARE, AccuracyTable, Attacked
from pixrinse.models.training.session import Budget, Run, TrainingSession

MIN_CALIBRATED = 40  # A detection threshold needs this many held-out images.


class PurifierTrainer(Protocol):
    run: Run
    notes: dict[str, Any]  # What defines its recipe.

    def task(self, pixels: Callable[[int], Tensor]) -> TrainingTask:
        """`pixels` gives the crops of the round with that number."""

    def save(self, out: Path, notes: dict[str, Any]) -> dict[str, PurifierSpec]:
        """Writes the trained weights, and gives the profile's new entries. The first becomes its default."""


def train_purifier(base: Profile, trainer: PurifierTrainer, session: TrainingSession) -> AccuracyTable | None:
    """Trains in front of `base`'s classifier. Calling it again resumes."""
    run, out, budget = trainer.run, session.out, session.budget
    path = checkpoint_in(out)
    if run.warm_start and out.resolve() == base.folder:
        raise CallerError(
            "folder_in_use", f"A warm start cannot write over {out}, where it starts. Choose another --out."
        )
    photos = Photos(session.data, base, run.vary, run.seed, session.labels)
    held_out = photos.hold_out()
    comparison = BeforeAndAfter(base, held_out, session.epsilon, budget) if session.epsilon else None
    calibration = held_out.pixels if held_out.is_apart and len(held_out.pixels) >= MIN_CALIBRATED else []
    reserved = 0.0
    if comparison and budget.minutes:  # Scoring again, and calibrating, each cost about what the first scoring did.
        calibration = calibration[: max(MIN_CALIBRATED, comparison.scores.images)]
        reserved = comparison.seconds * (1 + len(calibration) / comparison.scores.images)

    notes = asdict(run) | trainer.notes | {"classifier": base.classifier_id, "files": len(photos.files)}
    notes = json.loads(json.dumps(notes | {"minutes": budget.minutes, "split": session.labels.split}))
    with photos.rounds(run.rounds, run.round_size) as pixels:
        train(trainer.task(pixels), path, notes, budget.left() - reserved)

    trained = trainer.save(out, notes)
    write_profile(base, out, trained)
    if calibration:
        calibrate(Profile(out), next(iter(trained)), calibration)
    return comparison.finish(Profile(out)) if comparison else None


class BeforeAndAfter:
    """Scores the default defence of a profile before training, and of the trained one after, on the same images."""

    def __init__(self, base: Profile, held_out: HeldOut, epsilon: float, budget: Budget) -> None:
        self.device = best_device()
        stock = load_classifier(base).accelerate(self.device, gradient_dtype(self.device))
        self.images = Attacked.attacking(stock, self._batches(held_out), epsilon, TIME_SHARE * budget.seconds)
        self.scores = AccuracyTable(len(self.images.labels), epsilon, held_out.is_apart, held_out.labels is not None)
        self.scores.rows["Undefended"] = self.images.accuracy(stock)
        started = time.monotonic()
        self._score("Before", base)
        self.seconds = time.monotonic() - started

    def finish(self, trained: Profile) -> AccuracyTable:
        self._score("After", trained)
        return self.scores

    def _score(self, when: str, profile: Profile) -> None:
        defence = load_defence(profile).to(self.device)
        self.scores.rows[f"{when} ({profile.manifest.default_purifier})"] = self.images.accuracy(defence)

    def _batches(self, held_out: HeldOut) -> Iterator[tuple[Tensor, Tensor | None]]:
        for start in range(0, min(len(held_out.pixels), MAX_IMAGES), BATCH):
            rows = slice(start, min(start + BATCH, MAX_IMAGES))
            pixels = torch.stack([torch.from_numpy(image) for image in held_out.pixels[rows]]).to(self.device)
            yield pixels, None if held_out.labels is None else torch.tensor(held_out.labels[rows], device=self.device)
