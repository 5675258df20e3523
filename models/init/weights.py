"""Finds a network's weights in a checkpoint, among its prefixes, EMA copies and normalisation."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from torch import Tensor

from pixrinse.models.errors import SetupError
from pixrinse.models.init.checkpoints import SavedWeights
from pixrinse.models.loading.architectures import put_weights
from pixrinse.models.loading.kinds.base import Found, Shape

WRAPPERS = ("module", "_orig_mod")  # DataParallel and torch.compile add these, at any depth.
TRAINING_ONLY = re.compile(r"(^|\.)(AuxLogits|aux[12]|criterion|loss|loss_fn)\.")
MEAN = re.compile(r"(^|[._])(mean|mu)$")
STD = re.compile(r"(^|[._])(std|sigma)$")

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Copy:
    """One set of the network's weights in a checkpoint."""

    holder: str  # The state dict that it is in.
    prefix: str  # What comes before each name there.
    tensors: Tensors  # By their names without the prefix.

    @property
    def key(self) -> str:
        return (self.holder + self.prefix).removesuffix(".")

    @property
    def rank(self) -> tuple[bool, int]:
        """An average of the weights (EMA) is what a trainer that keeps one evaluates. An attacker's copy is not."""
        words = re.split(r"[._]", self.key.lower())
        return "attacker" not in words, words.count("ema")


def fit_checkpoint(checkpoint: SavedWeights, blank: Found, size: int | None, key: str | None) -> Found:
    """Builds `blank`'s architecture in the shape of the checkpoint's weights, and loads them. `key` picks a copy."""
    failure = f"{checkpoint.path} does not fit the {blank.kind.name} architecture {blank.name}"
    state_dicts = {holder: _unwrapped(tensors) for holder, tensors in checkpoint.state_dicts.items()}
    copies = _copies(state_dicts, _unwrapped(blank.network.state_dict()))
    if not copies:
        raise SetupError("bad_weights", f"{failure}: they have no layer's name in common.")
    copy = _choose(copies, key, failure)

    found = blank.kind.build(blank.name, _shape(blank, copy, size))
    assert found
    names = {_unwrap(name): name for name in found.network.state_dict()}
    own = {names[name]: tensor for name, tensor in copy.tensors.items() if name in names}
    in_copies = {other.prefix + name for other in copies if other.holder == copy.holder for name in names}
    others = {name: tensor for name, tensor in state_dicts[copy.holder].items() if name not in in_copies}
    normalisation = _take_normalisation(others)
    put_weights(found.network, _left_over(others, copy, chosen=key is not None) | own, failure, whole=True)

    if copy.key:
        found.notes.append(f"The weights are those under {copy.key!r}.")
    if rivals := [repr(other.key) for other in copies if other is not copy]:
        found.notes.append(f"The file also holds {', '.join(rivals)}, which --key would choose.")
    if normalisation:
        mean, std = normalisation
        found.preprocessing = replace(found.preprocessing, mean=mean, std=std)
        found.stated.add("colour")
    found.labels = checkpoint.labels
    return found


def _unwrap(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def _unwrapped(tensors: Tensors) -> Tensors:
    return {_unwrap(name): tensor for name, tensor in tensors.items()}


def _copies(state_dicts: dict[str, Tensors], wanted: Tensors) -> list[Copy]:
    """The places that hold the most of the `wanted` names."""
    counts: Counter[tuple[str, str]] = Counter()
    for holder, tensors in state_dicts.items():
        for name in tensors:
            starts = [0, *(dot.end() for dot in re.finditer(r"\.", name))]
            if not name.endswith("num_batches_tracked"):
                counts.update((holder, name[:start]) for start in starts if name[start:] in wanted)
    copies = []
    for (holder, prefix), count in counts.items():
        if count == max(counts.values()):
            named = state_dicts[holder].items()
            tensors = {name.removeprefix(prefix): tensor for name, tensor in named if name.startswith(prefix)}
            copies.append(Copy(holder, prefix, tensors))
    return copies


def _choose(copies: list[Copy], key: str | None, failure: str) -> Copy:
    keys = ", ".join(repr(copy.key) for copy in copies[:10])
    if key is not None:
        for copy in copies:
            if copy.key == _unwrap(key).strip("."):
                return copy
        raise SetupError("bad_weights", f"{failure} under {key!r}. --key may be {keys}.")
    best, *rivals = sorted(copies, key=lambda copy: copy.rank, reverse=True)
    if any(rival.rank == best.rank and not _equal(rival, best) for rival in rivals):
        raise SetupError("bad_weights", f"{failure} in just one way. Choose among {keys} with --key.")
    return best


def _equal(first: Copy, second: Copy) -> bool:
    return all(first.tensors[name].equal(second.tensors[name]) for name in first.tensors.keys() & second.tensors)


def _shape(blank: Found, copy: Copy, size: int | None) -> Shape:
    """The number of classes is the width of the last layer that differs from the blank's. Grey shows in a kernel."""
    classes, grey = None, False
    for name, expected in _unwrapped(blank.network.state_dict()).items():
        tensor = copy.tensors.get(name)
        if tensor is None or tensor.ndim != expected.ndim or not tensor.ndim:
            continue
        if len(tensor) != len(expected):
            classes = len(tensor)
        if tensor.ndim == 4 and (tensor.shape[1], expected.shape[1]) == (1, 3):
            grey = True
    return Shape(size, classes, grey)


def _take_normalisation(tensors: Tensors) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """Removes a normalising layer's constants, as RobustBench's files have them, and gives its mean and deviation."""
    small = [name for name, tensor in tensors.items() if tensor.numel() in (1, 3) and "running_" not in name]
    means = [tensors.pop(name) for name in small if MEAN.search(name)]
    stds = [tensors.pop(name) for name in small if STD.search(name)]
    if not (means and stds):
        return None
    white = 255 if max(means[0].max(), stds[0].max()) > 1 else 1
    mean, std = (values[0].flatten().double() / white for values in (means, stds))
    return tuple(mean.round(decimals=7).tolist()), tuple(std.round(decimals=7).tolist())


def _left_over(others: Tensors, copy: Copy, chosen: bool) -> Tensors:
    """Layers that the network lacks. They mean a deeper architecture, or a head on top: both would answer wrongly.

    A user who has `chosen` the copy knows that the rest of the file is something else, such as a teacher.
    """
    left = {}
    for name, tensor in others.items():
        is_layer = tensor.ndim > 0 if name.startswith(copy.prefix) else tensor.ndim > 1 and not chosen
        if is_layer and not TRAINING_ONLY.search(name):
            left[name] = tensor
    return left
