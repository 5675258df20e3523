"""The networks that the defences are made of. Each is a stage, so is trained once."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pixrinse.models.geometry import Geometry
from pixrinse.models.loading.architectures import create_network
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Manifest, Profile, PurifierSpec
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.purifiers.pix2pix import Pix2Pix
from pixrinse.models.reproduce.batches import in_colour
from pixrinse.models.reproduce.data import CLASSES, Split
from pixrinse.models.reproduce.idp.plan import Plan
from pixrinse.models.reproduce.stages import Stages
from pixrinse.models.training.classifier import purified_by
from pixrinse.models.training.loop import train
from pixrinse.models.training.pairs import PairAttack
from pixrinse.models.training.recipes import PIX2PIX, Pix2PixRecipe
from pixrinse.models.training.session import Run
from pixrinse.models.training.supervised import Examples, augment, fit_classifier
from pixrinse.models.training.trainer import Trainer

UNDEFENDED = "undefended"
OUR_SIZE = 64
ROUND_BATCHES = 8
PASSES = 3


@dataclass(frozen=True)
class GreyAttack(PairAttack):
    """A grey image stays grey, as it does under test. An attack in colour would be far easier to remove."""

    def direction(self, clean: Tensor, *arguments: Any, **options: Any) -> Tensor:
        return super().direction(clean[:, :1], *arguments, **options)


class Training:
    def __init__(self, plan: Plan, stages: Stages, train: Split) -> None:
        self.plan, self.stages, self.train = plan, stages, train
        self.side = train.images.shape[-1]
        self.undefended = stages.network(
            UNDEFENDED,
            lambda: Classifier(create_network(plan.model, CLASSES, pretrained=plan.pretrained), plan.size),
            self._fitting(self.examples(train), 1, 1.5e-3, Purifier(self.side)),
        )

    def examples(self, data: Split) -> Examples:
        return data.examples(self.plan.mirror)

    def retrained(
        self, name: str, examples: Examples, share: float, purifier: Purifier | None = None, scale: float = 1
    ) -> Classifier:
        """The undefended classifier, with every layer trained further. `scale` changes the size that it works at."""

        def build() -> Classifier:
            return Classifier(copy.deepcopy(self.undefended.network), round(scale * self.plan.size))

        fitting = self._fitting(examples, share, 8e-4, purifier or Purifier(self.side))
        return self.stages.network(name, build, fitting)

    def paper_purifier(self) -> Pix2Pix:
        return self._pix2pix(
            "paper-pix2pix", replace(PIX2PIX["paper"], scale=self.plan.size / self.side), 1 / 6, self.plan.batch // 4
        )

    def our_purifier(self) -> Pix2Pix:
        plan, attack = self.plan, GreyAttack if self.train.images.shape[1] == 1 else PairAttack
        recipe = replace(
            PIX2PIX["default"],
            scale=OUR_SIZE / self.side,
            first_scale=None,
            width=32,
            luma_noise=plan.luma_noise,
            chroma_noise=plan.chroma_noise,
            mirror=plan.mirror,
            attacks=tuple(attack("stock", steps) for steps in (6, 3, 6, 1)),
            epsilons=plan.epsilons,
            pixel_only_share=0.5,
        )
        return self._pix2pix("our-pix2pix", recipe, 1 / 3, plan.batch // 2)

    def _fitting(
        self, examples: Examples, share: float, rate: float, purifier: Purifier
    ) -> Callable[[Classifier, Path], None]:
        # A short run on a large set takes only its first images.
        examples = replace(examples, count=min(examples.count, max(self.plan.batch, round(share * self.plan.seen))))
        schedule, purify = self.plan.schedule(share, examples.count, rate), purified_by(purifier)
        return lambda classifier, path: fit_classifier(
            classifier, examples, schedule, path, lambda images, labels: purify(in_colour(images), labels)
        )

    def _pix2pix(self, name: str, recipe: Pix2PixRecipe, share: float, batch: int) -> Pix2Pix:
        """By the trainer of `pixrinse train pix2pix`, with the classifier left as it is."""
        plan, count = self.plan, ROUND_BATCHES * self.plan.batch
        rounds = math.ceil(share * plan.seen / (count * PASSES))
        run = Run(rounds=rounds, round_size=count, passes=PASSES, batch=batch, adapt=False, seed=plan.seed)

        def pixels(number: int) -> Tensor:
            torch.manual_seed(plan.seed * rounds + number)
            rows = torch.arange(number * count, (number + 1) * count) % len(self.train)
            images = in_colour(augment(self.train.images[rows], plan.mirror))
            return (255 * images).round().byte().permute(0, 2, 3, 1)

        def fill(purifier: Pix2Pix, path: Path) -> None:
            trainer = Trainer(self._profile(), recipe, run)
            train(trainer.task(pixels), path, {})
            purifier.load_state_dict(trainer.purifier.state_dict())

        return self.stages.network(name, lambda: Pix2Pix(self.side, **recipe.settings(self.side)["pix2pix"]), fill)

    def _profile(self) -> Profile:
        folder = self.stages.folder.resolve()
        (folder / "labels.txt").write_text("".join(f"{label}\n" for label in range(CLASSES)))
        Manifest(
            format_version=2,
            classifier=self.plan.model,
            classifier_weights=f"{UNDEFENDED}.safetensors",
            classifier_size=self.plan.size,
            labels="labels.txt",
            input=Geometry(size=self.side, resize=self.side),
            purifiers={"none": PurifierSpec(kind="none")},
            default_purifier="none",
        ).save(folder)
        return Profile(folder)
