"""Every number that defines a run."""

from dataclasses import dataclass, replace

from pixrinse.models.training.loop import Schedule


@dataclass(frozen=True, kw_only=True)
class Plan:
    dataset: str
    size: int  # What the classifier enlarges images to, and the paper's purifier too.
    mirror: bool
    epsilon: int  # PGD's, in 255ths.
    epsilons: tuple[int, ...]  # Those of our training pairs.
    luma_noise: float
    chroma_noise: float
    me_net: tuple[float, int]  # The share of pixels that it keeps, and its rank.
    nl_means: float  # Its filtering strength.

    model: str = "resnet50.a1_in1k"
    pretrained: bool = True
    training_images: int | None = None  # By default, all.
    seen: int = 96_000  # Images shown to the undefended classifier. Other training is a share of this.
    batch: int = 256
    pool: int = 24_000  # Training images that are attacked, or passed through ME-Net, ahead of training.
    pool_steps: int = 7
    upset_images: int = 128
    test_images: int = 2000
    steps: int = 20
    adaptive_images: int = 256
    draws: int = 8
    seed: int = 0

    def schedule(self, share: float, count: int, rate: float) -> Schedule:
        epochs = max(1, round(share * self.seen / count))
        return Schedule(epochs, self.batch, rate, checkpoint_s=60)

    def quick(self) -> "Plan":
        return replace(
            self,
            model="resnet18.a1_in1k",
            size=64,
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
        size=64,
        mirror=False,
        epsilon=76,
        epsilons=(0, 0, 0, 25, 51, 76, 76, 76),
        luma_noise=0.2,
        chroma_noise=0,
        me_net=(0.4, 8),
        nl_means=0.2,
    ),
    "cifar10": Plan(
        dataset="cifar10",
        size=128,
        mirror=True,
        epsilon=8,
        epsilons=(0, 0, 0, 4, 8, 8, 8, 8, 8, 10, 10, 12),
        luma_noise=0.04,
        chroma_noise=0.05,
        me_net=(0.7, 10),
        nl_means=0.15,
    ),
}
