"""The experiment of "A Novel Approach to Guard from Adversarial Attacks using Stable Diffusion" (arXiv 2405.01838)."""

from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor, nn

from pixrinse.models.attacks.victim import Model
from pixrinse.models.errors import CallerError
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.reproduce.batches import in_batches
from pixrinse.models.reproduce.data import Split, load_split, other_classes
from pixrinse.models.reproduce.guard.attacks import TRIALS, Trial, attack
from pixrinse.models.reproduce.guard.digits import surrogate_cnn, train_cnn, victim_cnn
from pixrinse.models.reproduce.guard.guardian import Guardian, fortify, implant
from pixrinse.models.reproduce.guard.hardened import small_classifier, train_hardened
from pixrinse.models.reproduce.guard.purifiers import RECIPES, attacked_copies, rinse, train_purifier
from pixrinse.models.reproduce.guard.tables import Answers, guard_tables
from pixrinse.models.reproduce.stages import Stages
from pixrinse.models.reproduce.tables import Results
from pixrinse.models.tensors import best_device

VALIDATION_SHARE = 1 / 12


@dataclass(frozen=True)
class Scale:
    training_images: int
    test_images: int
    sample: int  # For the costly attacks.
    epochs: int
    hardening_epochs: int


FULL = Scale(training_images=60_000, test_images=10_000, sample=500, epochs=4, hardening_epochs=2)
QUICK = Scale(training_images=12_000, test_images=500, sample=50, epochs=2, hardening_epochs=2)


@dataclass(frozen=True)
class Contender:
    whole: Model
    classifier: Model  # What a white-box attacker holds.


def reproduce_guard(data: Path | None, out: Path, scale: Scale, validation: bool, seed: int) -> Results:
    device = best_device()
    train = load_split("mnist", "train", data, device)
    if validation:
        cut = round(VALIDATION_SHARE * len(train))
        if not cut:
            raise CallerError("bad_data", f"{len(train)} training images are too few to hold some out.")
        train, test = train[:-cut], train[-cut:]
    else:
        test = load_split("mnist", "test", data, device)
    train, test = train[: scale.training_images], test[: scale.test_images]
    run = {"paper": "diffusion-guard", **asdict(scale), "validation": validation, "seed": seed}
    run |= {"training_images": len(train), "test_images": len(test), "checksums": [train.checksum(), test.checksum()]}
    stages = Stages(out, run, device)

    victim = stages.network("victim", victim_cnn, partial(train_cnn, train=train, epochs=scale.epochs))
    surrogate = stages.network("surrogate", surrogate_cnn, partial(train_cnn, train=train, epochs=scale.epochs))
    defences = _train_defences(stages, train, victim, surrogate, scale.epochs)
    hardening = partial(train_hardened, train=train, epochs=scale.hardening_epochs, seed=seed)
    hardened = stages.network("hardened", small_classifier, hardening)
    defences["Hardened"] = Contender(hardened, hardened)
    targets = stages.tensor("targets", partial(other_classes, test.labels))
    answers: dict[str, Answers] = {}
    for name, trial in TRIALS.items():
        part = slice(scale.sample if trial.sampled else None)
        known = answers.get(trial.same_as, {})
        answers[name] = stages.tensors(
            name, partial(_try, trial, defences, surrogate, test[part], targets[part], known)
        )

    images = "held-out MNIST training images" if validation else "MNIST test images"
    results = Results(run=run, tables=guard_tables(list(defences), answers, test.labels, targets, images))
    results.save(out)
    return results


def _train_defences(
    stages: Stages, train: Split, victim: nn.Module, surrogate: nn.Module, epochs: int
) -> dict[str, Contender]:
    def through(purifier: Purifier) -> Model:
        return lambda images: victim(rinse(purifier, images))

    defences = {"Undefended": Contender(victim, victim)}
    copies = stages.tensor("attacked-copies", partial(attacked_copies, train, victim, surrogate))
    for name, recipe in RECIPES.items():
        training = partial(
            train_purifier, recipe=recipe, copies=copies, labels=train.labels, victim=victim, epochs=epochs
        )
        defences[recipe.title] = Contender(through(stages.network(name, recipe.build, training)), victim)
    implanted = stages.network("guardian-implanted", Guardian, partial(implant, train=train, epochs=epochs))
    guardian = stages.network(
        "guardian", lambda: deepcopy(implanted).requires_grad_(), partial(fortify, train=train, epochs=epochs)
    )
    return defences | {"AI-Guardian": Contender(guardian, guardian.classifier)}


def _try(
    trial: Trial, defences: dict[str, Contender], surrogate: Model, test: Split, targets: Tensor, known: Answers
) -> Answers:
    """Defences that show the attacker the same model face the same images.

    `known` is from the same attack with true labels: only the images whose label differs need attacking again.
    """

    @cache
    def attacked(model: Model) -> tuple[Tensor, Tensor]:
        labels = targets if trial.labels == "target" else test.labels
        if trial.labels == "predicted":
            labels = _classify(model, test.images)
        fresh = labels != test.labels if known else torch.ones_like(labels, dtype=torch.bool)
        images = test.images.clone()
        if fresh.any():
            images[fresh] = attack(trial.method, model, images[fresh], labels[fresh], targeted=trial.labels == "target")
        return images, fresh

    answers = {}
    for name, defence in defences.items():
        held = {"transfer": surrogate, "classifier": defence.classifier, "adaptive": defence.whole}[trial.threat]
        images, fresh = attacked(held)
        classes = _classify(defence.whole, images)
        answers[name] = classes.where(fresh, known.get(name, classes))
    return answers


def _classify(model: Model, images: Tensor) -> Tensor:
    return in_batches(model, images).argmax(1)
