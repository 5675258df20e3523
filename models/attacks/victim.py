"""What an attack is given: a model as the attacker sees it, and a goal. Randomness is torch's global generator."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from pixrinse.models.errors import ServiceError

Model = Callable[[Tensor], Tensor]  # Images to logits. It may be random.
Loss = Callable[[Tensor], Tensor]  # Logits to one value for each image.


@dataclass(frozen=True)
class Victim:
    """Averages over a random model's draws one at a time, so that memory does not grow with them."""

    model: Model
    draws: int = 1
    service: Model | None = None  # What an attacker with an API key can call. It has no gradient.

    @torch.no_grad()
    def logits(self, images: Tensor) -> Tensor:
        return torch.stack([self.model(images) for _ in range(self.draws)]).mean(0)

    def gradients(self, images: Tensor, *losses: Loss) -> list[Tensor]:
        """One for each loss. They share the forward passes."""
        images = images.detach().requires_grad_()
        totals = [torch.zeros_like(images) for _ in losses]
        for _ in range(self.draws):
            logits = self.model(images)
            for total, loss in zip(totals, losses, strict=True):
                total += torch.autograd.grad(loss(logits).sum(), images, retain_graph=total is not totals[-1])[0]
        if not all(total.isfinite().all() for total in totals):  # It would leave the image as it was, and look robust.
            raise ServiceError("attack_failed", "The attack's gradient is NaN or infinite.")
        return [total / self.draws for total in totals]


@dataclass(frozen=True)
class Goal:
    labels: Tensor  # The classes to leave; or, if targeted, to reach.
    targeted: bool = False
    rounded: bool = True  # Whether only 8-bit images count, as for any upload.

    def __getitem__(self, index: Tensor | slice) -> Goal:
        return replace(self, labels=self.labels[index])

    def loss(self, logits: Tensor) -> Tensor:
        """Cross-entropy, signed so that the attacker climbs it."""
        loss = F.cross_entropy(logits, self.labels, reduction="none")
        return -loss if self.targeted else loss

    def margin(self, logits: Tensor) -> Tensor:
        """Positive once the goal is reached."""
        own = logits.gather(1, self.labels[:, None])[:, 0]
        rival = logits.scatter(1, self.labels[:, None], -torch.inf).amax(1)
        return own - rival if self.targeted else rival - own

    def snap(self, images: Tensor) -> Tensor:
        """The image that would be judged."""
        return (images.clamp(0, 1) * 255).round() / 255 if self.rounded else images.clamp(0, 1)


class MarginGoal(Goal):
    """Climbs the margin, which finds the weak images of a hardened classifier that cross-entropy misses."""

    def loss(self, logits: Tensor) -> Tensor:
        return self.margin(logits)


def lengths(images: Tensor) -> Tensor:
    """L2 norms, shaped to broadcast over the images."""
    norms: Tensor = torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True)
    return norms.clamp(min=1e-12)
