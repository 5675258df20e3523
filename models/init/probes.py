"""What can be learnt of a user's network by running it."""

from typing import Any

import torch
from torch import Tensor

from pixrinse.models.errors import SetupError
from pixrinse.models.loading.kinds.base import Found, Preprocessing
from pixrinse.models.looks import SMALL
from pixrinse.models.networks.classifier import Classifier

MOVES = ("View", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "Cat", "Alias", "Clone", "ToCopy")


def wrapped(found: Found, preprocessing: Preprocessing, probabilities: bool = False) -> Classifier:
    mean, std, channels = preprocessing.mean, preprocessing.std, preprocessing.channels
    size = preprocessing.geometry.size if found.kind.one_size else None
    return Classifier(
        found.network, size, mean, std, channels=channels, probabilities=probabilities, plain=found.kind.plain
    )


def probed(found: Found) -> Classifier:
    """Counts the network's classes, sees whether it gives probabilities, and checks that attacks can reach it."""
    classifier, size = wrapped(found, found.preprocessing), found.preprocessing.geometry.size
    try:
        classifier.check_size(size)
    except SetupError as error:
        raise SetupError(error.code, f"{error.message}. If it was trained at another size, give --size.") from error
    images = _noise(size).requires_grad_(found.kind.gradients)
    outputs: list[Any] = []
    with found.network.register_forward_hook(lambda network, inputs, output: outputs.append(output)):
        scores = classifier(images)
    if not scores.isfinite().all():
        raise SetupError("bad_weights", "The model gives NaN or infinite scores.")
    if scores.requires_grad:
        (scores * torch.arange(1, classifier.classes + 1)).sum().backward()  # A plain sum of probabilities has none.
    if found.kind.gradients and (images.grad is None or not images.grad.any()):
        raise SetupError(
            "unknown_model",
            "The model has no gradient, as happens when it is quantised, so attacks on it would seem to fail. "
            "Give its float32 form: pixrinse quantises models itself.",
        )
    sums_to_one = bool((scores >= 0).all()) and torch.allclose(scores.sum(1), torch.ones(len(images)), atol=1e-3)
    if sums_to_one or _ends_in_sigmoid(outputs[-1]):
        classifier.probabilities = True
        found.notes.append("It gives probabilities, whose logarithms serve as logits.")
    return classifier


def _ends_in_sigmoid(output: Any) -> bool:
    """A sigmoid's values could pass for logits, so this goes by the last operation that did more than move them."""
    operation = getattr(output, "grad_fn", None)
    while operation and operation.name().startswith(MOVES):
        operation = operation.next_functions[0][0]
    return operation is not None and operation.name().startswith("Sigmoid")


def fixed_size(classifier: Classifier, size: int, others: set[int]) -> int | None:
    """The size that purified images must be resized to, unless the classifier takes all the `others` as they are."""
    if classifier.size or size < SMALL:  # A network for small images is tied to their size, even if it runs on others.
        return classifier.size or size
    try:
        takes_all = all(classifier(_noise(other)[:1]).shape == (1, classifier.classes) for other in others)
    except Exception:  # The network may be the user's own code.
        takes_all = False
    return None if takes_all else size


def answer_alike(first: Classifier, second: Classifier, size: int) -> bool:
    images = _noise(size)
    return torch.allclose(first(images), second(images), rtol=1e-3, atol=1e-3)


def _noise(size: int) -> Tensor:
    return torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
