"""The state of a training run, in one safetensors file."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from tqdm import tqdm

from pixrinse.models.errors import CallerError, ServiceError
from pixrinse.models.loading.weightfiles import load_weights, save_weights

SAVE_EVERY_S = 10  # On a GPU, a round can take less time than saving it.


def checkpoint_in(out: Path, name: str = "checkpoint.safetensors") -> Path:
    path = out / name
    if not path.exists() and any(out.glob("[!.]*")):
        raise CallerError("folder_in_use", f"{out} is not empty and holds no checkpoint. Choose another --out.")
    return path


def refuse_other_run(folder: Path, saved: dict[str, Any], run: dict[str, Any]) -> None:
    """An option that is off equals one that is absent."""
    pairs = ((key, saved.get(key), run.get(key)) for key in saved | run)
    if changed := [f"{key} was {old}" for key, old, new in pairs if (old or None) != (new or None)]:
        raise CallerError(
            "other_run",
            f"{folder} holds another run ({', '.join(changed)}). "
            "Repeat its options to resume it, or choose another --out.",
        )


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

    def follow(self, numbers: range, round_steps: int, rounds: Iterable[Iterable[Tensor]]) -> None:
        """Run the rounds that are left, each a series of losses, with a progress bar and with saves between them."""
        saved = -math.inf
        title, done = self.path.name.split(".")[0].removeprefix("checkpoint"), numbers.start * round_steps
        with tqdm(desc=title, total=numbers.stop * round_steps, initial=done, unit="step") as bar:
            for number, losses in zip(numbers, rounds, strict=True):
                total: Tensor | float = 0
                for loss in losses:
                    total = total + loss
                    bar.update()
                if not math.isfinite(mean := float(total) / round_steps):
                    raise ServiceError(
                        "diverged", "The loss became NaN or infinite. Try another seed, or a lower rate."
                    )
                bar.set_postfix(round=number + 1, loss=f"{mean:.4f}")
                if time.monotonic() > saved + SAVE_EVERY_S or number == numbers[-1]:
                    self.save(number + 1)
                    saved = time.monotonic()

    def resume(self) -> int:
        """Load the saved state, if there is one, and give the number of rounds done."""
        if not self.path.exists():
            return 0
        tensors, notes = load_weights(self.path)
        refuse_other_run(self.path.parent, notes["run"], self.run)
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key in [key for key in tensors if key.startswith("optimizer/")]:
            _, index, name = key.split("/")
            state[int(index)][name] = tensors.pop(key)
        self.networks.load_state_dict(tensors)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        return int(notes["rounds_done"])
