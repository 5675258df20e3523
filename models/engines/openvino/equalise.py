"""Rescales a network's channels to similar ranges, without changing what it computes.

int8 has one scale for a whole activation tensor. ResNet-50's first stage has a few channels far larger than the
rest, which would leave the others only a few levels. ReLU, max pooling and addition all commute with a positive
scale, so a channel can shrink in the convolutions that write it, and grow in those that read it.
"""

import operator
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn

from pixrinse.models.networks.classifier import Classifier

COMMUTING = (nn.ReLU, nn.MaxPool2d, nn.Identity)


def equalise(classifier: Classifier, images: Tensor) -> None:
    """Batch norms must be folded already. Parts of other shapes are left as they are."""
    groups = list(_channel_groups(classifier.network))
    if not groups:
        return
    peaks: dict[nn.Module, Tensor] = {}

    def record(reader: nn.Module, inputs: tuple[Tensor]) -> None:
        peak = inputs[0].abs().amax((0, 2, 3))
        peaks[reader] = torch.maximum(peak, peaks.get(reader, peak))

    hooks = [reader.register_forward_pre_hook(record) for _, readers in groups for reader in readers]
    for batch in images.split(2):
        classifier(batch)
    for hook in hooks:
        hook.remove()

    for writers, readers in groups:
        activation = torch.stack([peaks[reader] for reader in readers]).amax(0)
        weight = torch.stack([_relative(reader.weight).amax((0, 2, 3)) for reader in readers]).amax(0)
        if not (activation.any() and weight.any()):  # A residual branch starts at zero, and may stay there.
            continue
        # The square root shares the range between activations and weights. The floors guard unused channels.
        scale = (activation.clamp(min=activation.mean() / 8) / weight.clamp(min=weight.mean() / 8)).sqrt()
        for writer in writers:
            writer.weight /= scale.view(-1, 1, 1, 1)
            writer.bias /= scale
        for reader in readers:
            reader.weight *= scale.view(1, -1, 1, 1)


def _relative(weight: Tensor) -> Tensor:
    """Each weight's share of its output channel's int8 range."""
    return weight.abs() / weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12)


def _channel_groups(network: nn.Module) -> Iterator[tuple[list[Any], list[Any]]]:
    """The convolutions that write and read each set of channels, where nothing else touches it."""
    modules: dict[Any, Any] = dict(network.named_modules())
    try:
        nodes = list(fx.symbolic_trace(network).graph.nodes)
    except Exception:  # Some of timm's networks cannot be traced.
        return

    def commutes(node: fx.Node) -> bool:
        is_sum = node.target is operator.add and len(node.all_input_nodes) == 2
        return is_sum or type(modules.get(node.target)) in COMMUTING

    calls = Counter(modules[node.target] for node in nodes if node.op == "call_module")

    def scalable(layer: Any) -> bool:
        """A layer that is called twice would change for its other caller too."""
        return type(layer) is nn.Conv2d and layer.groups == 1 and layer.bias is not None and calls[layer] == 1

    shared = {node: frozenset([node]) for node in nodes}
    for node in filter(commutes, nodes):
        group = shared[node].union(*(shared[source] for source in node.all_input_nodes))
        shared.update(dict.fromkeys(group, group))
    for group in dict.fromkeys(shared.values()):
        writers = [modules.get(node.target) for node in group if not commutes(node)]
        readers = [modules.get(user.target) for node in group for user in node.users if not commutes(user)]
        if readers and all(map(scalable, writers + readers)):
            yield writers, readers
