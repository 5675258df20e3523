"""Scores a classifier on labelled images, and looks for the cause if it does poorly."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pixrinse.models.attacks.victim import Model
from pixrinse.models.datasets.labelled import Labelled
from pixrinse.models.init.preprocessing import Overrides, listed
from pixrinse.models.loading.kinds.base import Preprocessing
from pixrinse.models.networks.classifier import IMAGENET_MEAN, IMAGENET_STD
from pixrinse.models.profile import Channels
from pixrinse.models.tensors import to_images

BATCH = 16
GOOD = 0.9  # At this accuracy, nothing else is tried.
SCREENED = 16  # Each other preprocessing is tried on this many images, and only the best few on all.
FINALISTS = 2
CAFFE_MEAN = (103.939, 116.779, 123.68)  # In BGR, as Caffe's models and Keras's ResNets take it.
REORDER = "Give --labels in the order of the model's outputs."

ModelWith = Callable[[Preprocessing], Model]


@dataclass(frozen=True)
class LabelledImages:
    pixels: Tensor
    labels: Tensor

    @classmethod
    def of(cls, data: Labelled, count: int) -> LabelledImages:
        """Up to `count` of the labelled images, in a random order."""
        labels = torch.from_numpy(data.labels)
        rows = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
        rows = rows[labels[rows] >= 0][:count]
        return cls(torch.from_numpy(data.pixels[rows.numpy()]), labels[rows])

    @torch.no_grad()
    def logits(self, model: Model) -> Tensor:
        return torch.cat([model(to_images(batch)) for batch in self.pixels.split(BATCH)])

    def correct(self, model: Model) -> Tensor:
        return self.logits(model).argmax(1) == self.labels


@dataclass(frozen=True)
class Cause:
    """A change that may make the classifier more accurate."""

    name: str
    advice: str
    correct: Tensor  # Which images are right with it.


def score(correct: Tensor) -> str:
    return f"{correct.float().mean():.0%} ({int(correct.sum())} of {len(correct)} images)"


def is_better(correct: Tensor, than: Tensor) -> bool:
    """Whether a gain is beyond chance: McNemar's test, strictly enough for the best of a dozen tries."""
    gained, lost = int((correct & ~than).sum()), int((than & ~correct).sum())
    return gained - lost > 2.5 * math.sqrt(gained + lost)


def likely_cause(
    sample: LabelledImages, predicted: Tensor, names: list[str], current: Preprocessing, model: ModelWith
) -> Cause | None:
    """The change to the labels or the preprocessing that helps most, if any clearly does."""
    correct = predicted == sample.labels
    if correct.float().mean() >= GOOD:
        return None
    causes = [
        *_other_preprocessing(sample, current, model),
        *_usual_orders(sample.labels, predicted, names),
        _learnt_order(sample.labels.tolist(), predicted.tolist(), names),
    ]
    best = max(causes, key=lambda cause: int(cause.correct.sum()))
    if not is_better(best.correct, correct):
        return None
    if best.advice != REORDER:
        # Swapped channels can look like swapped labels, where classes differ in colour.
        rival = max(causes[FINALISTS:], key=lambda cause: int(cause.correct.sum()))
        if not is_better(best.correct, rival.correct) and is_better(rival.correct, correct):
            return replace(best, advice=f"{best.advice}\nOr the cause is {rival.name}. {rival.advice}")
    return best


def _usual_orders(labels: Tensor, predicted: Tensor, names: list[str]) -> list[Cause]:
    indices = range(len(names))
    orders = {
        "the outputs are in the alphabetical order of the classes' names": sorted(indices, key=names.__getitem__),
        "the outputs are in the order of the classes' numbers as text (0, 1, 10, 11)": sorted(indices, key=str),
        "each output is the class after the one that the labels give it": [*indices[1:], 0],
        "each output is the class before the one that the labels give it": [indices[-1], *indices[:-1]],
    }
    return [
        Cause(f"the label order, as {order}", REORDER, torch.tensor(classes)[predicted] == labels)
        for order, classes in orders.items()
    ]


def _learnt_order(labels: list[int], predicted: list[int], names: list[str]) -> Cause:
    """Takes each output for the class that most often gets it. One image alone proves nothing."""
    pairs = list(zip(predicted, labels, strict=True))
    counts = Counter(pairs)
    meanings: dict[int, int] = {}
    for (output, label), count in counts.most_common():
        if count > 1 and output not in meanings and label not in meanings.values():
            meanings[output] = label
    correct = torch.tensor([meanings.get(output) == label for output, label in pairs])
    moved = [f"output {output} is {names[label]!r}" for output, label in sorted(meanings.items()) if output != label]
    # A model that gives nearly every image one answer has another fault, though renaming that answer would help.
    consistent = correct.sum() > len(labels) / 2 and len(meanings) > len(set(labels)) / 2
    return Cause(f"the label order, as {', '.join(moved[:5])}", REORDER, correct & consistent)


def _other_preprocessing(sample: LabelledImages, current: Preprocessing, model: ModelWith) -> list[Cause]:
    few = LabelledImages(sample.pixels[:SCREENED], sample.labels[:SCREENED])
    changes: dict[Preprocessing, Overrides] = {}
    for change in _changes(sample, current):
        changes.setdefault(change.applied_to(current), change)
    changes.pop(current, None)

    def promise(preprocessing: Preprocessing) -> float:
        """The number of images that are right. The chance that the true class is given breaks ties."""
        logits = few.logits(model(preprocessing))
        chances = logits.softmax(1).gather(1, few.labels[:, None]).nan_to_num()
        return float((logits.argmax(1) == few.labels).sum() + chances.mean())

    finalists = sorted(changes, key=promise, reverse=True)[:FINALISTS]
    return [_cause(changes[preprocessing], sample.correct(model(preprocessing))) for preprocessing in finalists]


def _changes(sample: LabelledImages, current: Preprocessing) -> list[Overrides]:
    """The usual normalisations, and that by the data's own statistics, in each order of channels."""
    grey = current.channels == "grey"
    images = to_images(sample.pixels).double()
    over = (0, 1, 2, 3) if grey else (0, 2, 3)
    mean = tuple(images.mean(over).round(decimals=3).flatten().tolist())
    std = tuple(images.std(over).round(decimals=3).clamp(min=1e-3).flatten().tolist())
    changes = [
        Overrides(),
        Overrides(mean=(0.5,), std=(0.5,)),
        Overrides(mean=(0,), std=(1,)),
        Overrides(range=255),
        Overrides(mean=mean, std=std),
    ]
    if grey:
        return changes
    changes.append(Overrides(mean=IMAGENET_MEAN, std=IMAGENET_STD))
    other: Channels = "rgb" if current.channels == "bgr" else "bgr"
    caffe = Overrides(channels="bgr", range=255, mean=CAFFE_MEAN, std=(1,))
    return [*changes, *(replace(change, channels=other) for change in changes), caffe]


def _cause(change: Overrides, correct: Tensor) -> Cause:
    names, options = [], []
    if change.channels:
        names.append(f"the channel order ({change.channels.upper()})")
        options.append(f"--channels {change.channels}")
    if change.range:
        names.append(f"the range (0 to {change.range})")
        options.append(f"--range {change.range}")
    if change.mean and change.std:
        names.append("the mean and deviation")
        options.append(f"--mean {listed(change.mean)} --std {listed(change.std)}")
    return Cause(" and ".join(names), f"Repeat the command with {' '.join(options)}", correct)
