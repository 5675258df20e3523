"""DeepFool (Moosavi-Dezfooli et al., 2016): step to the nearest linearised boundary, in L2."""

from functools import partial

import torch
from torch import Tensor

from pixrinse.models.attacks.victim import Goal, Victim, lengths

CANDIDATES = 10


def deepfool(victim: Victim, images: Tensor, goal: Goal, steps: int, overshoot: float) -> Tensor:
    """Success is judged after rounding, so it goes on until the perturbation survives being saved."""
    attacked, total = images.clone(), torch.zeros_like(images)
    others = victim.logits(images).scatter(1, goal.labels[:, None], -torch.inf)
    rivals = others.topk(min(CANDIDATES, others.shape[1]) - 1).indices
    active = torch.arange(len(images), device=images.device)
    for _ in range(steps):
        logits = victim.logits(attacked[active])
        standing = goal[active].margin(logits) <= 0
        active, logits = active[standing], logits[standing]
        if not len(active):
            break
        leads = [partial(_lead, rival, goal.labels[active]) for rival in rivals[active].T]
        normals = torch.stack(victim.gradients(attacked[active], *leads))  # (rivals, N, 3, H, W)
        sizes = torch.stack([lengths(normal) for normal in normals])
        distances = torch.stack([lead(logits) for lead in leads]).abs().view_as(sizes) / sizes
        nearest = distances.flatten(1).argmin(0), torch.arange(len(active), device=images.device)
        total[active] += (distances[nearest] + 1e-4) * normals[nearest] / sizes[nearest]
        attacked[active] = goal.snap(images[active] + (1 + overshoot) * total[active])
    return attacked


def _lead(rival: Tensor, label: Tensor, logits: Tensor) -> Tensor:
    return (logits.gather(1, rival[:, None]) - logits.gather(1, label[:, None]))[:, 0]
