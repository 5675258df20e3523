"""An evaluation, cut into shards that can run in any order, anywhere."""

import random
import re
from dataclasses import dataclass

from pixrinse.models.evaluation.spec import AttackSpec, CertifySpec, EvaluationSpec


@dataclass(frozen=True)
class Step:
    """One set of images, crafted once, and the purifiers that are scored on it."""

    attack: AttackSpec | None  # None for the clean images.
    purifiers: list[str]
    certify: CertifySpec | None = None

    @property
    def target(self) -> str:
        """The purifier that the attacker sees."""
        return self.purifiers[0] if self.attack and self.attack.meets_purifier else "none"

    @property
    def title(self) -> str:
        if not self.attack:
            return "clean"
        return f"{self.attack.threat} {self.attack.title}" + (f", on {self.target}" if self.target != "none" else "")

    @property
    def cost(self) -> int:
        """Roughly, in passes through the classifier. It only weights the progress."""
        attack = self.attack
        passes = 2 * (attack.steps or 1) * (attack.searches or 1) + (attack.tries or 0) if attack else 0
        scoring = len(self.purifiers) + (self.certify.draws if self.certify else 0)
        return scoring + passes * ((attack.draws or 1) if attack and self.target != "none" else 1)


class Plan:
    def __init__(self, spec: EvaluationSpec, available: int) -> None:
        self.spec = spec
        self.available = available
        self.count = min(spec.limit or available, available)
        self.steps = [Step(None, spec.purifiers, spec.certify)]
        for attack in spec.attacks:
            groups = [[name] for name in spec.purifiers] if attack.meets_purifier else [spec.purifiers]
            self.steps += [Step(attack, group) for group in groups]
        self.chunks = -(-self.count // self.spec.batch)
        self.shards = self.chunks * len(self.steps)

    def selection(self) -> list[int]:
        """Which of the dataset's images are used. Not the first: class folders would give only the first classes."""
        return sorted(random.Random(self.spec.seed).sample(range(self.available), self.count))

    def step(self, shard: int) -> Step:
        return self.steps[shard % len(self.steps)]

    def images(self, shard: int) -> range:
        """Positions in the selection."""
        start = shard // len(self.steps) * self.spec.batch
        return range(start, min(start + self.spec.batch, self.count))

    def shards_of(self, step: int) -> range:
        return range(step, self.shards, len(self.steps))

    def shard_with(self, step: int, image: int) -> tuple[int, int]:
        """The shard, and the image's place in it."""
        return self.shards_of(step)[image // self.spec.batch], image % self.spec.batch

    @staticmethod
    def upload_name(step: int, image: int) -> str:
        """Where a job keeps the file that an attack with `full_size` made."""
        return f"uploads/{step}-{image}"

    def image_path(self, step: int, image: int, name: str) -> str:
        """Where an attacked image lies in the download. It is safe to unpack, whatever the user's file was called."""
        folder, stem = (re.sub(r"[^A-Za-z0-9]+", "-", text)[:80] for text in (self.steps[step].title, name))
        return f"{step:02d}-{folder}/{image:06d}-{stem}.png"
