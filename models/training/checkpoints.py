"""The state of a training run, in one safetensors file."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from pixrinse.models.errors import CallerError
from pixrinse.models.loading.weightfiles import load_weights, save_weights
from pixrinse.models.migrations import migrate_checkpoint

CHECKPOINT = "checkpoint.safetensors"
CHECKPOINTS = "checkpoints"  # A folder, for a run that trains several networks.


def checkpoint_in(out: Path, name: str = CHECKPOINT) -> Path:
    """Where a run keeps its checkpoint. A folder that holds anything else is refused."""
    path = out / name
    if not path.exists() and any(out.glob("[!.]*")):
        raise CallerError("folder_in_use", f"{out} is not empty and holds no checkpoint. Choose another --out.")
    return path


def refuse_other_run(folder: Path, saved: dict[str, Any], run: dict[str, Any]) -> None:
    """Refuses to resume with other options than were saved."""
    changed = [f"{key} was {saved.get(key)}" for key in saved | run if saved.get(key) != run.get(key)]
    if changed:
        raise CallerError(
            "other_run",
            f"{folder} holds another run ({', '.join(changed)}). "
            "Repeat its options to resume it, or choose another --out.",
        )


@dataclass(frozen=True)
class Progress:
    rounds_done: int = 0
    time_share: float = 0  # Of the run's budget, if it has one.


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    run: dict[str, Any]  # What defines the run. A checkpoint of another run is never resumed or overwritten.
    networks: nn.Module
    optimizer: Optimizer

    def save(self, progress: Progress) -> None:
        tensors = self.networks.state_dict()
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in state.items()}
        save_weights(self.path, tensors, {"run": self.run, **asdict(progress)})

    def resume(self) -> Progress:
        """Loads the saved state, if there is one."""
        if not self.path.exists():
            return Progress()
        tensors, notes = load_weights(self.path)
        notes = migrate_checkpoint(notes)
        refuse_other_run(self.path.parent, notes["run"], self.run)
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key in [key for key in tensors if key.startswith("optimizer/")]:
            _, index, name = key.split("/")
            state[int(index)][name] = tensors.pop(key)
        self.networks.load_state_dict(tensors)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        for parameter, moments in self.optimizer.state.items():  # A fused step assumes the parameter's layout.
            for name in ("exp_avg", "exp_avg_sq"):
                moments[name] = torch.empty_like(parameter).copy_(moments[name])
        return Progress(notes["rounds_done"], notes["time_share"])
