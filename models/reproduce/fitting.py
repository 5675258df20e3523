"""Training and inference on data that is already on the device."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.tensors import gradient_dtype
from pixrinse.models.training.checkpoints import Checkpoint


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch: int = 128
    rate: float = 3e-3
    weight_decay: float = 0.01


def fit(network: nn.Module, loss: Callable[[Tensor], Tensor], count: int, schedule: Schedule, path: Path) -> None:
    """Minimises `loss` of a batch of indices below `count`, with AdamW. It resumes from the last epoch saved at `path`.

    `loss` runs under `mixed_precision`.
    """
    device = next(network.parameters()).device
    optimizer = torch.optim.AdamW(
        network.parameters(), betas=(0.9, 0.99), weight_decay=schedule.weight_decay, fused=True
    )
    checkpoint = Checkpoint(path, asdict(schedule), network, optimizer)
    done, seed = checkpoint.resume(), torch.initial_seed()
    for parameter, state in optimizer.state.items():  # The fused step needs moments laid out like their parameter.
        state.update({name: torch.empty_like(parameter).copy_(state[name]) for name in ("exp_avg", "exp_avg_sq")})
    batches = max(1, count // schedule.batch)
    steps = schedule.epochs * batches
    network.train()
    with tqdm(total=steps, initial=done * batches, unit="step", leave=False, disable=None) as bar:
        for epoch in range(done, schedule.epochs):
            torch.manual_seed(seed + epoch)
            order = torch.randperm(count, device=device).split(schedule.batch)[:batches]
            for step, batch in enumerate(order, epoch * batches):
                warmth = min(1, 20 * (step + 1) / steps)
                optimizer.param_groups[0]["lr"] = schedule.rate * warmth * (1 + math.cos(math.pi * step / steps)) / 2
                optimizer.zero_grad()
                with mixed_precision(device):
                    value = loss(batch)
                value.backward()
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimizer.step()
                bar.update()
            checkpoint.save(epoch + 1)
    network.eval()


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=gradient_dtype(device) == torch.bfloat16)


def purify(purifier: Purifier, images: Tensor, strength: Tensor | None = None) -> Tensor:
    """With fresh noise. A grey image is repeated to three channels, and their mean comes back."""
    noise = torch.randn(len(images), *purifier.noise_shape, device=images.device)
    colour = images.expand(-1, 3, -1, -1)
    purified: Tensor = purifier(colour, noise) if strength is None else purifier.at_strength(colour, noise, strength)
    return purified.mean(1, keepdim=True) if images.shape[1] == 1 else purified


@torch.no_grad()
def in_batches(function: Callable[..., Tensor], *tensors: Tensor, size: int | None = None) -> Tensor:
    """Gradients are off: an attack turns them on with `torch.enable_grad`. A CPU is quickest within its cache."""
    size = size or (2500 if tensors[0].is_cuda else 125)
    return torch.cat([function(*batch) for batch in zip(*(tensor.split(size) for tensor in tensors), strict=True)])
