"""The state of a training run, in one safetensors file."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from pixrinse.models.errors import CallerError
from pixrinse.models.weightfiles import load_weights, save_weights


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    run: dict[str, Any]  # What defines the run. A checkpoint of another run is never resumed or overwritten.
    networks: nn.Module
    optimizer: Optimizer

    def save(self, rounds_done: int) -> None:
        tensors = self.networks.state_dict()
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in state.items()}
        save_weights(self.path, tensors, {"run": self.run, "rounds_done": rounds_done})

    def resume(self) -> int:
        """Load the saved state, if there is one, and give the number of rounds done."""
        if not self.path.exists():
            return 0
        tensors, notes = load_weights(self.path)
        if changed := [f"{key} was {old}" for key, old in notes["run"].items() if self.run.get(key) != old]:
            raise CallerError(
                "other_run",
                f"{self.path.parent} holds another run ({', '.join(changed)}). "
                "Repeat its options to resume it, or choose another --out.",
            )
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key in [key for key in tensors if key.startswith("optimizer/")]:
            _, index, name = key.split("/")
            state[int(index)][name] = tensors.pop(key)
        self.networks.load_state_dict(tensors)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        return int(notes["rounds_done"])
