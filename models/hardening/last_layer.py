"""Fits only the last layer of a pretrained network. With little time, that beats training all of it."""

import time

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.training.supervised import Examples

BATCH = 16
MAX_IMAGES = 50_000
ITERATIONS = 200


def fit_last_layer(classifier: Classifier, layer: nn.Linear, examples: Examples, seconds: float) -> float:
    """By logistic regression, on as many images as `seconds` allow. Gives the time that all of them would take."""
    started = time.monotonic()
    features: list[Tensor] = []
    labels = []
    with layer.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])), torch.no_grad():
        for images, classes in examples.in_order(BATCH, MAX_IMAGES):
            classifier(images)
            labels.append(classes)
            if time.monotonic() > started + seconds:
                break
    targets = torch.cat(labels)
    pass_seconds = (time.monotonic() - started) * examples.count / len(targets)
    _regress(layer, torch.cat(features), targets)
    return pass_seconds


def _regress(layer: nn.Linear, features: Tensor, labels: Tensor) -> None:
    optimizer = torch.optim.LBFGS(
        layer.requires_grad_().parameters(), max_iter=ITERATIONS, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(layer(features), labels) + layer.weight.square().sum() / (2 * len(labels))
        value.backward()
        return value

    optimizer.step(loss)
    layer.requires_grad_(False).zero_grad()
