"""Every number that defines a run."""

from dataclasses import dataclass, replace

from pixrinse.models.training.loop import Schedule


@dataclass(frozen=True, kw_only=True)
class Plan:
    dataset: str
    mirror: bool
    epsilon: int  # PGD's, in 255ths.
    epsilons: tuple[int, ...]  # Those of our training pairs.
    luma_noise: float
    chroma_noise: float
    me_net: tuple[float, int]  # The share of pixels that it keeps, and its rank.
    nl_means: float  # Its filtering strength.
    seen: int  # Images shown to the undefended classifier. Other training is a share of this.
    pool: int  # Training images that are attacked, or passed through ME-Net, ahead of training.

    model: str = "resnet50.a1_in1k"
    pretrained: bool = True
    size: int = 64  # What the classifier enlarges images to, and the paper's purifier too.
    training_images: int | None = None  # By default, all.
    batch: int = 64
    pool_steps: int = 5
    upset_images: int = 32
    test_images: int = 500
    steps: int = 20
    adaptive_images: int = 50
    draws: int = 8
    seed: int = 0

    def schedule(self, share: float, count: int, rate: float) -> Schedule:
        return Schedule(max(1, round(share * self.seen / count)), self.batch, rate)

    def scaled(self, effort: float) -> Plan:
        return replace(self, seen=round(effort * self.seen), pool=max(self.batch, round(effort * self.pool)))

    def quick(self) -> Plan:
        return replace(
            self,
            model="resnet18.a1_in1k",
            training_images=2000,
            seen=2000,
            batch=32,
            pool=384,
            pool_steps=3,
            upset_images=4,
            test_images=100,
            steps=10,
            adaptive_images=20,
            draws=2,
        )


PLANS = {
    "mnist": Plan(
        dataset="mnist",
        mirror=False,
        epsilon=76,
        epsilons=(0, 0, 0, 25, 51, 76, 76, 76),
        luma_noise=0.2,
        chroma_noise=0,
        me_net=(0.4, 8),
        nl_means=0.2,
        seen=12_000,
        pool=3000,
    ),
    "cifar10": Plan(
        dataset="cifar10",
        mirror=True,
        epsilon=8,
        epsilons=(0, 0, 0, 4, 8, 8, 8, 8, 8, 10, 10, 12),
        luma_noise=0.04,
        chroma_noise=0.05,
        me_net=(0.7, 10),
        nl_means=0.15,
        seen=36_000,
        pool=8000,
    ),
}
