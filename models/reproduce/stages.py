"""A long experiment as named stages, each kept in a file so that it runs once."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zlib import crc32

import torch
from torch import Tensor, nn

from pixrinse.models.loading.weightfiles import load_weights, save_weights
from pixrinse.models.training.checkpoints import checkpoint_in, refuse_other_run

log = logging.getLogger(__name__)


class Stages:
    """`run` is what defines the experiment, in JSON's types. Another run's folder is never resumed or overwritten.

    A stage seeds torch from the run's "seed" and its own name, so a resumed run equals an unbroken one. Stages must
    therefore not nest.
    """

    def __init__(self, folder: Path, run: dict[str, Any], device: torch.device) -> None:
        self.folder = folder
        self.run = run
        self.device = device
        marker = checkpoint_in(folder, "run.safetensors")
        if marker.exists():
            refuse_other_run(folder, load_weights(marker)[1], run)
        else:
            save_weights(marker, {}, run)

    def tensors(self, name: str, make: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        path = self.folder / f"{name}.safetensors"
        if not path.exists():
            log.info("Working on %s", name)
            self._seed(name)
            save_weights(path, make(), {})
            self.progress(name).unlink(missing_ok=True)
        return {key: tensor.to(self.device) for key, tensor in load_weights(path)[0].items()}

    def tensor(self, name: str, make: Callable[[], Tensor]) -> Tensor:
        return self.tensors(name, lambda: {"values": make()})["values"]

    def network[Network: nn.Module](
        self, name: str, build: Callable[[], Network], train: Callable[[Network, Path], object]
    ) -> Network:
        """Trained, frozen and on the device. `train` is given a path for its checkpoints."""

        def trained() -> dict[str, Tensor]:
            train(network, self.progress(name))
            return network.state_dict()

        self._seed(f"{name}/initial")
        network = build().to(self.device)
        network.load_state_dict(self.tensors(name, trained))
        return network.eval().requires_grad_(False)

    def progress(self, name: str) -> Path:
        return self.folder / f"{name}.checkpoint.safetensors"

    def _seed(self, name: str) -> None:
        torch.manual_seed(crc32(f"{self.run.get('seed')}/{name}".encode()))
