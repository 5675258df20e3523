"""timm's networks, with published weights, a user's own, or none."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
from safetensors.torch import load_file
from torch import Tensor

from pixrinse.models.errors import SetupError
from pixrinse.models.loading.hub import classifier_weights, hub_file
from pixrinse.models.system.messages import one_line


def create_network(
    name: str,
    classes: int | None = None,
    size: int | None = None,
    pretrained: bool = True,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Builds a timm network. With `classes`, its last layer is new. `options` are passed on to timm.

    `size` matters only to networks that are built for one, such as ViTs.
    """
    source, config = _describe(name)
    arguments = {"num_classes": None, **(options or {})}
    if classes is not None:
        arguments["num_classes"] = classes
    if size and config.get("fixed_input_size"):
        arguments["img_size"] = size
    if pretrained:
        arguments["pretrained_cfg_overlay"] = {"state_dict": load_file(classifier_weights(name))}
    try:
        network: Any = timm.create_model(source, pretrained, **arguments)
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        raise SetupError("unknown_model", f"timm cannot build {name}: {one_line(error)}") from error
    network.pretrained_cfg.pop("state_dict", None)
    return network


def network_from(
    name: str,
    tensors: Mapping[str, Tensor],
    path: Path,
    size: int | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Builds a timm network with the weights in `tensors`, which also say how many classes there are."""
    heads = _describe(name)[1].get("classifier") or ""
    head = f"{heads if isinstance(heads, str) else heads[0]}.weight"
    # DataParallel, torch.compile and Lightning each put a prefix before every name.
    prefixes = [key.removesuffix(head) for key in tensors if f".{key}".endswith(f".{head}")]
    prefix = min(prefixes, key=len, default=None)
    if prefix is None or not tensors[prefix + head].ndim:
        raise SetupError("bad_profile", f"{path} does not fit {name}: it has no last layer named {head}.")
    network = create_network(name, len(tensors[prefix + head]), size, pretrained=False, options=options)
    own = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
    put_weights(network, own, f"{path} does not fit {name}", whole=True)
    return network


def put_weights(network: Any, tensors: Mapping[str, Tensor], failure: str, whole: bool) -> None:
    """Loads `tensors` into a network, or says how they differ from its own. Unless `whole`, some may be absent."""
    state = network.state_dict()
    needed = [key for key in state if whole and not key.endswith("num_batches_tracked")]
    faults = [
        f"{key} has shape {tuple(tensors[key].shape)}, not {tuple(state[key].shape)}"
        for key in state
        if key in tensors and tensors[key].shape != state[key].shape
    ]
    faults += [f"{key} is missing" for key in needed if key not in tensors]
    faults += [f"the model has no {key}" for key in tensors if key not in state]
    if faults:
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise SetupError("bad_profile", f"{failure}: {'; '.join(faults[:3])}{more}.")
    network.load_state_dict(state | dict(tensors))


def _describe(name: str) -> tuple[str, dict[str, Any]]:
    """What to call it when asking timm, and its configuration."""
    if "/" in name:
        folder = hub_file(name, "config.json").parent
        try:
            return f"local-dir:{folder}", timm.models._hub.load_model_config_from_path(folder)[0]
        except (KeyError, ValueError) as error:
            raise SetupError("unknown_model", f"{name} is not a timm model: its config.json is not timm's.") from error
    try:
        config = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        close = get_close_matches(name, timm.list_pretrained() if "." in name else timm.list_models())
        hint = f" Similar names: {', '.join(close)}." if close else ""
        raise SetupError("unknown_model", f"timm has no model named {name!r}.{hint}") from error
    return name, config.to_dict() if config else {}
