"""The rows of the tables: the paper's defence, its three rivals, and ours."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pixrinse.models.attacks.victim import Victim
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.purifiers.diffusion import Diffusion
from pixrinse.models.purifiers.me_net import MeNet
from pixrinse.models.purifiers.nl_means import NonLocalMeans
from pixrinse.models.reproduce.batches import in_colour
from pixrinse.models.reproduce.data import Split
from pixrinse.models.reproduce.idp.attacks import for_gradients, run_paper_attack, run_pgd, upset_patterns
from pixrinse.models.reproduce.idp.training import Training
from pixrinse.models.system.hardware import cores
from pixrinse.models.training.pairs import at_random_epsilons
from pixrinse.models.training.supervised import Examples

OUR_SHARE, RIVAL_SHARE = 2 / 3, 1 / 3
MIXTURE = {"FGSM": 8, "I-FGSM": 12, "DeepFool": 48, "UPSET": 12}  # The pool is divided by these.


@dataclass(frozen=True)
class Contender:
    purifier: Purifier
    classifier: Classifier
    adaptive: bool = True  # Whether an attack through its purifier is affordable.


class HostedMeNet(MeNet):
    """It runs on the CPU's cores, whatever the device: a GPU is slow at many small eigenproblems."""

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        with ThreadPoolExecutor(min(8, cores()), initializer=torch.set_num_threads, initargs=(1,)) as pool:
            parts = pool.map(super().forward, images.cpu().split(125), noise.cpu().split(125))
            return torch.cat(list(parts)).to(images.device)


class Defences:
    """Each method trains or loads one. No stage is begun inside another."""

    def __init__(self, training: Training) -> None:
        self.training, self.plan, self.stages = training, training.plan, training.stages
        self.stock, self.side = training.undefended, training.side

    def undefended(self) -> Contender:
        return Contender(Purifier(self.side), self.stock)

    def ours_alone(self) -> Contender:
        return Contender(self.training.our_purifier(), self.stock)

    def ours(self) -> Contender:
        return self._ours("our-classifier", scale=1)

    def ours_reduced(self) -> Contender:
        """An attack is tuned to the scale at which the classifier sees it, and loses force at another."""
        return self._ours("our-reduced-classifier", scale=0.75)

    def _ours(self, stage: str, scale: float) -> Contender:
        purifier, pool, plan = self.training.our_purifier(), self.pool, self.plan
        attacked = self.images(
            "pool-pgd", lambda: run_pgd(Victim(for_gradients(self.stock)), pool, plan.epsilon, plan.pool_steps)
        )
        directions = (attacked - pool.images) * (255 / plan.epsilon)
        epsilons = torch.tensor(plan.epsilons, device=self.stages.device) / 255

        def draw(batch: Tensor) -> tuple[Tensor, Tensor]:
            return at_random_epsilons(pool.images[batch], directions[batch], epsilons), pool.labels[batch]

        # The pool was mirrored before it was attacked, as an attacker's image would be.
        examples = Examples(len(pool), draw, mirror=False)
        return Contender(purifier, self.training.retrained(stage, examples, OUR_SHARE, purifier, scale))

    def paper(self) -> Contender:
        purifier, examples = self.training.paper_purifier(), self.training.examples(self.training.train)
        return Contender(purifier, self.training.retrained("paper-classifier", examples, RIVAL_SHARE, purifier))

    def adversarial_training(self) -> Contender:
        """As in the paper: clean images mixed with a fixed set from its four attacks. Here, half of each."""
        pool, patterns, start = self.pool, self.patterns, 0
        parts = []
        for name, divisor in MIXTURE.items():
            count = max(1, len(pool) // divisor)
            data = pool[start : start + count]
            start += count
            parts.append(self.paper_attack(f"pool-{name}", name, patterns, data))
        rows = torch.arange(len(pool)) % start
        # In turn, so that a short run, which takes only the first, still gets half of each.
        images = torch.stack([pool.images, torch.cat(parts)[rows]], 1).flatten(0, 1)
        mixed = Split(images, torch.stack([pool.labels, pool.labels[rows]], 1).flatten())
        classifier = self.training.retrained("mixed-classifier", self.training.examples(mixed), RIVAL_SHARE)
        return Contender(Purifier(self.side), classifier)

    def nl_means(self) -> Contender:
        return Contender(NonLocalMeans(self.side, h=self.plan.nl_means), self.stock)

    def me_net(self) -> Contender:
        pool, (keep, rank) = self.pool, self.plan.me_net
        purifier = HostedMeNet(self.side, keep=keep, rank=rank)
        rebuilt = self.images(
            "pool-me-net", lambda: purifier(in_colour(pool.images), purifier.fresh_noise(pool.images))
        )
        examples = self.training.examples(Split(rebuilt, pool.labels))
        return Contender(purifier, self.training.retrained("me-net-classifier", examples, RIVAL_SHARE), adaptive=False)

    def ddpm(self) -> Contender:
        purifier = Diffusion(self.side, sigma=0.15, checkpoint="google/ddpm-cifar10-32").eval().requires_grad_(False)
        return Contender(purifier.to(self.stages.device), self.stock, adaptive=False)

    @cached_property
    def pool(self) -> Split:
        """Training images. Those of a small set come twice, the second time mirrored where that keeps the label."""
        train = self.training.train
        places = torch.arange(self.plan.pool, device=self.stages.device)
        pool = train[places % len(train)]
        flipped = (places // len(train) % 2 == 1) & self.plan.mirror
        return Split(pool.images.flip(-1).where(flipped.view(-1, 1, 1, 1), pool.images), pool.labels)

    @cached_property
    def patterns(self) -> Tensor:
        images = self.training.train.images[-self.plan.upset_images :]
        return self.stages.tensor("upset-patterns", lambda: upset_patterns(self.stock, images))

    def paper_attack(self, stage: str, name: str, patterns: Tensor, data: Split) -> Tensor:
        return self.images(stage, lambda: run_paper_attack(name, self.stock, patterns, data))

    def images(self, stage: str, make: Callable[[], Tensor]) -> Tensor:
        """A stage that is kept in 8 bits."""
        return self.stages.tensor(stage, lambda: (255 * make()).round().byte()) / 255
