"""A resumable training loop. Within an epoch, it never waits for the device."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pixrinse.models.tensors import gradient_dtype
from pixrinse.models.training.checkpoints import Checkpoint

BOOST = 10


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch: int = 128
    rate: float = 3e-3
    weight_decay: float = 0.01


def rate_share(step: int, steps: int, warm_up: float) -> float:
    """Of the peak learning rate: a ramp over the first `warm_up` steps, times a cosine that falls to zero."""
    return min(1, (step + 1) / warm_up) * (1 + math.cos(math.pi * step / steps)) / 2


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=gradient_dtype(device) == torch.bfloat16)


def fit(
    network: nn.Module,
    loss: Callable[[Tensor], Tensor],
    count: int,
    schedule: Schedule,
    path: Path,
    notes: dict[str, Any] | None = None,
    boosted: Sequence[Tensor] = (),
) -> None:
    """Minimises `loss` of a batch of indices below `count`, with AdamW. It resumes from the last epoch saved at `path`.

    `loss` runs under `mixed_precision`. Each epoch is seeded from torch's seed, so a resumed run equals an unbroken
    one. A checkpoint with other `notes` is refused. The `boosted` parameters learn ten times as fast.
    """
    device = next(network.parameters()).device
    others = [parameter for parameter in network.parameters() if not any(parameter is other for other in boosted)]
    groups: list[dict[str, Any]] = [{"params": others}, {"params": list(boosted)}]
    fused = device.type == "cpu" or None  # With None, a GPU uses a quick form that takes any memory layout.
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=schedule.weight_decay, fused=fused)
    checkpoint = Checkpoint(path, asdict(schedule) | (notes or {}), network, optimizer)
    epochs, seed = range(checkpoint.resume(), schedule.epochs), torch.initial_seed()
    for parameter, state in optimizer.state.items():  # The fused step assumes the parameter's layout, unchecked.
        state |= {key: torch.empty_like(parameter).copy_(state[key]) for key in ("exp_avg", "exp_avg_sq")}
    batches = max(1, count // schedule.batch)
    steps = schedule.epochs * batches

    def epoch(number: int) -> Iterator[Tensor]:
        torch.manual_seed(seed + number)
        order = torch.randperm(count, device=device).split(schedule.batch)[:batches]
        for step, batch in enumerate(order, number * batches):
            for group, boost in zip(optimizer.param_groups, (1, BOOST), strict=True):
                group["lr"] = schedule.rate * rate_share(step, steps, steps / 20) * boost
            optimizer.zero_grad()
            with mixed_precision(device):
                value = loss(batch)
            value.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            yield value.detach()

    network.train()
    checkpoint.follow(epochs, batches, map(epoch, epochs))
    optimizer.zero_grad()
    network.eval()
