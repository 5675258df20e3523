"""A resumable training loop. Within an epoch, it never waits for the device."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from pixrinse.models.errors import ServiceError
from pixrinse.models.tensors import gradient_dtype
from pixrinse.models.training.checkpoints import Checkpoint

BOOST = 10


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch: int = 128
    rate: float = 3e-3
    weight_decay: float = 0.01
    checkpoint_s: float = 0  # An epoch is saved if this long has passed since the last that was.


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
    done, seed, saved = checkpoint.resume(), torch.initial_seed(), time.monotonic()
    for parameter, state in optimizer.state.items():  # The fused step assumes the parameter's layout, unchecked.
        state |= {key: torch.empty_like(parameter).copy_(state[key]) for key in ("exp_avg", "exp_avg_sq")}
    batches = max(1, count // schedule.batch)
    steps = schedule.epochs * batches
    network.train()
    title = path.name.split(".")[0]
    with tqdm(desc=title, total=steps, initial=done * batches, unit="step", leave=False, disable=None) as bar:
        for epoch in range(done, schedule.epochs):
            torch.manual_seed(seed + epoch)
            total = torch.zeros((), device=device)
            order = torch.randperm(count, device=device).split(schedule.batch)[:batches]
            for step, batch in enumerate(order, epoch * batches):
                share = min(1, 20 * (step + 1) / steps) * (1 + math.cos(math.pi * step / steps)) / 2
                for group, boost in zip(optimizer.param_groups, (1, BOOST), strict=True):
                    group["lr"] = schedule.rate * share * boost
                optimizer.zero_grad()
                with mixed_precision(device):
                    value = loss(batch)
                value.backward()
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimizer.step()
                total += value.detach()
                bar.update()
            if not math.isfinite(mean := float(total) / batches):
                raise ServiceError("training_failed", "The loss is NaN or infinite. Lower the learning rate.")
            bar.set_postfix(epoch=epoch + 1, loss=f"{mean:.3f}", refresh=False)
            if time.monotonic() - saved >= schedule.checkpoint_s:
                checkpoint.save(epoch + 1)
                saved = time.monotonic()
    optimizer.zero_grad()
    network.eval()
