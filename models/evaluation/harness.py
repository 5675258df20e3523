"""Runs one shard: craft its images, then score them on the engine that serves."""

import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from pixrinse.models.assurance.certificates import find_smoother, voting_sample
from pixrinse.models.assurance.detection import suspicion
from pixrinse.models.assurance.sampling import Verdict
from pixrinse.models.attacks.victim import Goal, Victim
from pixrinse.models.datasets.importing import Item
from pixrinse.models.engines.base import Engine, Sample
from pixrinse.models.engines.noise import Floats, noise_seed
from pixrinse.models.evaluation.attacker import Attacker, attack_branches, run_attack
from pixrinse.models.evaluation.budget import within_budget
from pixrinse.models.evaluation.endpoint import Endpoint
from pixrinse.models.evaluation.full_size import Crafted, Files, Uploader, measured
from pixrinse.models.evaluation.label_check import require_fit, sample_positions
from pixrinse.models.evaluation.plan import Plan
from pixrinse.models.evaluation.records import Certificates, Scores, ShardResult
from pixrinse.models.evaluation.spec import AttackSpec, CertifySpec
from pixrinse.models.images import Pixels
from pixrinse.models.tensors import to_images, to_pixels

FIT_IMAGES = 32


@dataclass
class Harness:
    plan: Plan
    items: list[Item]  # The selection.
    read: Callable[[Sequence[int]], Pixels]  # The clean images at these positions.
    attacker: Attacker
    engine: Engine
    secret: str
    tick: Callable[[], None]  # Called every second or so. It may raise, to end the work.
    files: Files | None = None  # For attacks with `full_size`.
    _labels_checked: bool = False
    _patterns: dict[tuple[str, int, int], Tensor] = field(default_factory=dict)
    _predictions: dict[range, list[int]] = field(default_factory=dict)

    def run(self, shard: int) -> tuple[ShardResult, Pixels]:
        self.check_labels()
        step, positions = self.plan.step(shard), self.plan.images(shard)
        clean = self.read(positions)
        crafted = measured(clean, clean)
        labels = [item.label for item in self.items[positions.start : positions.stop] if item.label is not None]
        targets, answers, seconds = None, None, 0.0
        if attack := step.attack:
            labels = labels or self._predicted(positions)
            victim = self.attacker.victim(attack, step.target, self.tick)
            started = time.perf_counter()
            crafted, targets, answers = self._craft(attack, victim, shard, clean, labels)
            seconds = time.perf_counter() - started
        pixels = crafted.pixels
        raw, bare = self._score("none", pixels)
        scores = {"none": bare} | {name: self._score(name, pixels, raw)[1] for name in step.purifiers if name != "none"}
        if answers:  # Under the query threat, what counts is what the caller was told.
            scores[step.target] = scores[step.target].model_copy(
                update={"predictions": [[answer] for answer in answers], "flagged": None}
            )
        if not labels:
            labels = self._predictions[positions] = raw.argmax(1).tolist()
        result = ShardResult(
            engine=self.engine.name,
            labels=labels,
            targets=targets,
            linf=crafted.linf,
            l2=crafted.l2,
            attack_seconds=seconds,
            exact_gradient=bool(answers) or self.attacker.purifier(step.target).exact_gradient,
            random_target=self.attacker.purifier(step.target).random,
            scores=scores,
            certificates=self._certify(step.certify, clean) if step.certify else None,
        )
        return result, pixels

    def check_labels(self) -> None:
        """Raises if the labels clearly do not fit the classifier. Each worker checks once, before its first shard."""
        if self._labels_checked or self.plan.spec.trust_labels or self.items[0].label is None:
            return
        positions = sample_positions(len(self.items))
        labels = [self.items[position].label or 0 for position in positions]
        predictions = self.logits("none", self.read(positions)).argmax(1).tolist()
        require_fit(labels, predictions, len(self.attacker.profile.labels))
        self._labels_checked = True

    def samples(self, pixels: Pixels, draw: int = 0) -> list[Sample]:
        """Draw 0 has the noise that /classify would use."""
        self.tick()
        return [Sample(image, noise_seed(image, self.secret) + draw) for image in pixels]

    def logits(self, purifier: str, pixels: Pixels, draw: int = 0) -> Floats:
        return self._classify(purifier, self.samples(pixels, draw))

    def _classify(self, purifier: str, samples: Sequence[Sample]) -> Floats:
        """On all of the engine's streams, as a busy worker would."""
        self.tick()
        size = min(self.engine.batch_size, -(-len(samples) // self.engine.streams))
        batches = [samples[start : start + size] for start in range(0, len(samples), size)]
        return np.concatenate(list(self._streams.map(partial(self.engine.classify, purifier), batches)))

    @cached_property
    def _streams(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.engine.streams)

    def _predicted(self, positions: range) -> list[int]:
        """What stands in for labels where there are none. The clean shard has usually found it already."""
        if positions not in self._predictions:
            self._predictions[positions] = self.logits("none", self.read(positions)).argmax(1).tolist()
        return self._predictions[positions]

    def _score(self, purifier: str, pixels: Pixels, raw: Floats | None = None) -> tuple[Floats, Scores]:
        """Also gives the logits that /classify would. With the undefended ones in `raw`, it runs detection."""
        draws = self.plan.spec.votes if self.attacker.purifier(purifier).random else 1
        self.engine.traits(purifier)  # Loads it, outside the timing.
        started = time.perf_counter()
        logits = np.stack([self.logits(purifier, pixels, draw) for draw in range(draws)], 1)
        scores = Scores(predictions=logits.argmax(2).tolist(), ms=(time.perf_counter() - started) * 1000 / draws)
        scores.engine = self.engine.describe(purifier)
        threshold = self.attacker.profile.manifest.purifiers[purifier].detection_threshold
        if raw is not None and threshold is not None:
            scores.flagged = (suspicion(raw, logits[:, 0]) > threshold).tolist()
        return logits[:, 0], scores

    def _certify(self, spec: CertifySpec, pixels: Pixels) -> Certificates:
        smoother = find_smoother(self.attacker.profile, spec.purifier)
        size = max(16, self.engine.batch_size)

        def certify(image: Pixels) -> Verdict:
            votes = []
            for start in range(0, spec.draws, size):
                self.tick()
                votes += self.engine.vote(smoother.purifier, [voting_sample(image, min(size, spec.draws - start))])
            return smoother.judge(np.concatenate(votes), spec)

        return Certificates(sigma=smoother.sigma, verdicts=list(self._streams.map(certify, pixels)))

    def _craft(
        self, attack: AttackSpec, victim: Victim, shard: int, clean: Pixels, labels: list[int]
    ) -> tuple[Crafted, list[int] | None, list[int] | None]:
        """The attacked images; their target classes, if any; and under the query threat, the service's answers."""
        purifier = self.plan.step(shard).target
        positions, images, targets = self.plan.images(shard), self._images(clean), None
        classes = range(len(self.attacker.profile.labels))
        key = f"{self.plan.spec.seed} {self.plan.step(shard).title}"
        rng = _seeded(f"{key} {positions.start}")
        if attack.targeted or attack.targets:
            pool = random.Random(key).sample(classes, min(attack.targets or len(classes), len(classes)))
            targets = [rng.choice([target for target in pool if target != label]) for label in labels]
        if attack.attack.universal and targets:
            aims = zip(positions, targets, strict=True)
            attacked = images + torch.stack([self._pattern(attack, victim, key, p % 2, target) for p, target in aims])
        else:
            goal = Goal(torch.tensor(targets or labels, device=images.device), targeted=bool(targets))
            slices = self.attacker.slices(len(images), purifier)
            if attack.threat == "query":
                classify = partial(self._classify, purifier)
                services = [Endpoint(classify, self.secret, attack, images[rows], goal[rows]) for rows in slices]
                for service in services:
                    service.meet(victim)
                sent = np.concatenate([service.pixels for service in services])
                return measured(clean, sent), targets, [answer for service in services for answer in service.classes]
            branches = self.attacker.branches(attack, purifier, self.tick)
            if attack.full_size:
                assert self.files
                uploader = Uploader(attack, victim, branches, self.attacker.profile.manifest.input, self.files)
                return uploader.craft(shard % len(self.plan.steps), positions, goal), targets, None
            attacked = torch.cat(
                [attack_branches(attack, branches, victim, images[rows], goal[rows]) for rows in slices]
            )
        bounded = within_budget(images, attacked.detach(), attack.norm, attack.epsilon)
        return measured(clean, to_pixels(bounded)), targets, None

    def _pattern(self, attack: AttackSpec, victim: Victim, key: str, parity: int, target: int) -> Tensor:
        """For the images at even positions it is fitted to those at odd ones, and the reverse."""
        if (key, parity, target) not in self._patterns:
            others = range(1 - parity, self.plan.count, 2)
            chosen = _seeded(f"{key} {parity} {target}").sample(others, min(FIT_IMAGES, len(others)))
            self._patterns[key, parity, target] = run_attack(attack, victim, self._images(self.read(chosen)), target)
        return self._patterns[key, parity, target]

    def _images(self, pixels: Pixels) -> Tensor:
        return to_images(torch.tensor(pixels, device=self.attacker.device))


def _seeded(key: str) -> random.Random:
    """Seeds torch too, so that a shard gives the same images whenever it runs, on any worker of one size."""
    rng = random.Random(key)
    torch.manual_seed(rng.getrandbits(63))
    return rng
