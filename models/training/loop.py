"""The one training loop: resumable, on a cosine schedule, and within a budget of time.

Training goes in rounds, such as epochs, and checkpoints fall between them. Within a round, the loop never waits for
the device.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from tqdm import tqdm

from pixrinse.models.errors import ServiceError
from pixrinse.models.tensors import gradient_dtype
from pixrinse.models.training.checkpoints import Checkpoint, Progress

BOOST = 10
SAVE_EVERY_S = 20  # A round can take less time than saving it.
WARM_UP_TIME = 0.1  # The most of a budget of time that goes on warming up.
ENDLESS = 10**6  # Rounds, for a run that only its time ends.

# Takes a round's number and the share of the time that is spent. For each step, it fills in the gradients and then
# yields the loss.
Round = Callable[[int, float], Iterator[Tensor]]


@dataclass(frozen=True)
class TrainingTask:
    """What differs between one kind of training and another."""

    networks: nn.Module  # All that a checkpoint holds, apart from the optimizer.
    optimizer: Optimizer  # Each group of parameters has a "peak" learning rate.
    clipped: list[list[Tensor]]  # The gradients of each list are clipped to a norm of 1 together.
    round: Round
    rounds: int
    round_steps: int
    warm_up_steps: float


def train(task: TrainingTask, path: Path, notes: dict[str, Any], seconds: float = math.inf) -> None:
    """Runs what is left of a task, from the checkpoint at `path`. One that was saved with other `notes` is refused.

    The schedule follows the steps or the time, whichever is further on, so a run that is cut short still ends at a
    low rate. A resumed run gets the share of `seconds` that it had left.
    """
    checkpoint = Checkpoint(path, notes, task.networks, task.optimizer)
    resumed = checkpoint.resume()
    started, saved = time.monotonic(), -math.inf
    time_share = resumed.time_share
    title = path.name.split(".")[0].removeprefix("checkpoint")
    done = share_done(task, resumed.rounds_done * task.round_steps, time_share)
    with _progress_bar(title, done) as bar:
        for number in range(resumed.rounds_done, task.rounds):
            if time_share >= 1:
                break
            losses = []
            for step, loss in enumerate(task.round(number, time_share), number * task.round_steps):
                take_step(task, rate_share(task, step, time_share))
                losses.append(loss)
                time_share = resumed.time_share + (time.monotonic() - started) / max(seconds, 1e-9)
                bar.update(share_done(task, step + 1, time_share) - bar.n)
                if time_share >= 1:
                    break
            mean = float(torch.stack(losses).mean())
            if not math.isfinite(mean):
                raise ServiceError("diverged", "The loss became NaN or infinite. Try another seed, or a lower rate.")
            bar.set_postfix(steps=step + 1, loss=f"{mean:.4f}", refresh=False)
            is_last = number + 1 == task.rounds or time_share >= 1
            if is_last or time.monotonic() > saved + SAVE_EVERY_S:
                checkpoint.save(Progress(number + 1, time_share))
                saved = time.monotonic()


def _progress_bar(title: str, done: float) -> Any:
    """In a log file, where each update is kept, it is written seldom."""
    layout = "{l_bar}{bar}| {elapsed}, {remaining} left{postfix}"
    interval_s = 0.1 if sys.stderr.isatty() else 30
    return tqdm(desc=title, total=1, initial=done, bar_format=layout, mininterval=interval_s, maxinterval=interval_s)


def share_done(task: TrainingTask, steps: int, time_share: float) -> float:
    """By the steps or the time, whichever is further on."""
    return min(1, max(steps / (task.rounds * task.round_steps), time_share))


def rate_share(task: TrainingTask, step: int, time_share: float) -> float:
    """Of the peak learning rate: a ramp at the start, times a cosine that falls to zero."""
    done = share_done(task, step, time_share)
    ramp = max((step + 1) / task.warm_up_steps, time_share / WARM_UP_TIME)
    return min(1, ramp) * (1 + math.cos(math.pi * done)) / 2


def take_step(task: TrainingTask, share: float) -> None:
    """Moves the weights along the gradients that they hold, at that share of the peak rate, and clears those."""
    for group in task.optimizer.param_groups:
        group["lr"] = group["peak"] * share
    for parameters in task.clipped:
        nn.utils.clip_grad_norm_(parameters, 1.0)
    task.optimizer.step()
    task.optimizer.zero_grad()


def mixed_precision(device: torch.device, allowed: bool = True) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=allowed and gradient_dtype(device) == torch.bfloat16)


def adamw(parameters: list[Tensor], rate: float, weight_decay: float, boosted: Sequence[Tensor] = ()) -> Optimizer:
    """With `rate` as its peak. The `boosted` parameters learn ten times as fast."""
    others = [parameter for parameter in parameters if not any(parameter is other for other in boosted)]
    groups = [{"params": others, "peak": rate}, {"params": list(boosted), "peak": BOOST * rate}]
    fused = parameters[0].is_cpu or None  # With None, a GPU uses a quick form that takes any memory layout.
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=weight_decay, fused=fused)


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch: int = 128
    rate: float = 3e-3
    weight_decay: float = 0.01


def fit(
    network: nn.Module,
    loss: Callable[[Tensor], Tensor],
    count: int,
    schedule: Schedule,
    path: Path,
    notes: dict[str, Any] | None = None,
    boosted: Sequence[Tensor] = (),
    seconds: float = math.inf,
) -> None:
    """Trains in epochs over a data set: minimises `loss` of a batch of indices below `count`, with AdamW.

    `loss` runs under `mixed_precision`. Each epoch is seeded from torch's seed, so a resumed run equals an unbroken
    one. The other arguments are those of `adamw` and `train`.
    """
    parameters: list[Tensor] = list(network.parameters())
    device, seed = parameters[0].device, torch.initial_seed()
    optimizer = adamw(parameters, schedule.rate, schedule.weight_decay, boosted)
    batches = max(1, count // schedule.batch)

    def epoch(number: int, time_share: float) -> Iterator[Tensor]:
        torch.manual_seed(seed + number)
        for batch in torch.randperm(count, device=device).split(schedule.batch)[:batches]:
            with mixed_precision(device):
                value = loss(batch)
            value.backward()
            yield value.detach()

    task = TrainingTask(
        network, optimizer, [parameters], epoch, schedule.epochs, batches, schedule.epochs * batches / 20
    )
    network.train().zero_grad()
    train(task, path, asdict(schedule) | (notes or {}), seconds)
    network.eval()
