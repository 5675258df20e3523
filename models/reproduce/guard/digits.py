"""The two small MNIST classifiers of DiffDefence (Silva et al., 2023), on which the diffusion guard was measured."""

from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

from pixrinse.models.reproduce.data import CLASSES, Split
from pixrinse.models.training.loop import Schedule, fit

SIDE = 28


def victim_cnn() -> nn.Sequential:
    return _network(
        *_convolution(1, 64, kernel=5, stride=1),
        *_convolution(64, 64, kernel=5, stride=2),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(6400, 128),
        nn.ReLU(),
    )


def surrogate_cnn() -> nn.Sequential:
    return _network(
        nn.Dropout(0.2),
        *_convolution(1, 64, kernel=8, stride=2),
        *_convolution(64, 128, kernel=6, stride=2),
        *_convolution(128, 128, kernel=5, stride=1, padding=1),
        nn.Flatten(),
    )


def _convolution(inputs: int, outputs: int, kernel: int, stride: int, padding: int = 0) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, padding), nn.ReLU(inplace=True)]


def _network(*features: nn.Module) -> nn.Sequential:
    network = nn.Sequential(*features, nn.Dropout(0.5), nn.Linear(128, CLASSES))
    return network.to(memory_format=torch.channels_last)


def train_cnn(network: nn.Module, path: Path, train: Split, epochs: int) -> None:
    def loss(batch: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(network(train.images[batch]), train.labels[batch])

    fit(network, loss, len(train), Schedule(epochs), path)
