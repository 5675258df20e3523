"""Folds batch norms into the convolutions before them."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Fold = Callable[[Any, Any], nn.Module | None]  # A convolution and its norm to one module, or None to leave them.


def fold_batch_norms(network: nn.Module, fold: Fold = fuse_conv_bn_eval) -> None:
    """Changes `network` in place. By default it must be in evaluation mode, and the norms are gone for good."""
    for convolution, norm in _foldable(network):
        folded = fold(network.get_submodule(convolution), network.get_submodule(norm))
        if folded is not None:
            network.set_submodule(convolution, folded)
            network.set_submodule(norm, nn.Identity())


def _foldable(network: nn.Module) -> list[tuple[str, str]]:
    """The name of each convolution that only a batch norm reads, with the name of that norm."""
    modules: dict[Any, Any] = dict(network.named_modules())
    if nn.BatchNorm2d not in map(type, modules.values()):
        return []
    try:
        calls = fx.symbolic_trace(network).graph.find_nodes(op="call_module")
    except Exception:  # Some networks cannot be traced. They run unfolded.
        return []
    uses = Counter(modules[node.target] for node in calls)
    uses.update(module for _, module in network.named_modules(remove_duplicate=False))
    # A layer that is called twice, or has two names, is shared: folding would change its other use.
    unshared = {node: modules[node.target] for node in calls if uses[modules[node.target]] == 2}
    pairs = []
    for node, norm in unshared.items():
        if type(norm) is nn.BatchNorm2d and norm.track_running_stats:
            source = node.all_input_nodes[0]
            if type(unshared.get(source)) is nn.Conv2d and len(source.users) == 1:
                pairs.append((str(source.target), str(node.target)))
    return pairs
