"""Finds the batch norms that can be folded into convolutions."""

from typing import Any

from torch import fx, nn


def foldable(network: nn.Module) -> list[tuple[Any, Any]]:
    """The name of each convolution that only a batch norm reads, with the name of that norm."""
    modules: dict[Any, Any] = dict(network.named_modules())
    if nn.BatchNorm2d not in map(type, modules.values()):
        return []
    try:
        calls = fx.symbolic_trace(network).graph.find_nodes(op="call_module")
    except Exception:  # Some of timm's networks cannot be traced. They run unfolded.
        return []
    norms = [(node.all_input_nodes[0], node.target) for node in calls if type(modules[node.target]) is nn.BatchNorm2d]
    return [(n.target, norm) for n, norm in norms if type(modules.get(n.target)) is nn.Conv2d and len(n.users) == 1]
