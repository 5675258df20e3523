"""Estimates an evaluation's duration on this machine, by timing a few passes through its models."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from statistics import fmean

import torch

from pixrinse.models.attacks.victim import Goal
from pixrinse.models.evaluation.estimate import estimate
from pixrinse.models.evaluation.harness import Harness
from pixrinse.models.evaluation.plan import Step
from pixrinse.models.evaluation.records import Estimate
from pixrinse.models.tensors import to_images

CPU_IMAGES = 2  # A CPU gains little from a whole batch, and would be slow to time on one.


def timed_estimate(harness: Harness, shards: Iterable[int]) -> Estimate:
    harness.check_labels()
    plan, device = harness.plan, harness.attacker.device
    pixels = harness.read(plan.images(0)[: CPU_IMAGES if device.type == "cpu" else None])
    images = to_images(torch.tensor(pixels, device=device))
    goal = Goal(torch.zeros(len(images), dtype=torch.long, device=device))

    def scoring(purifier: str) -> float:
        return _seconds(lambda: harness.logits(purifier, pixels)) / len(pixels)

    score_seconds = fmean(map(scoring, plan.spec.purifiers))
    paces: dict[tuple[str, str | None], float] = {}

    def pass_seconds(step: Step) -> float:
        if not (step.attack and step.attack.attack.gradients):
            return score_seconds / 2  # A step is one query, where a gradient is two passes.
        model = step.target, step.attack.surrogate
        if model not in paces:
            victim = replace(harness.attacker.victim(step.attack, step.target, harness.tick), draws=1)
            paces[model] = _seconds(lambda: victim.gradients(images, goal.loss)) / (2 * len(images))
        return paces[model]

    return estimate(plan, shards, pass_seconds, score_seconds, measured=True)


def _seconds(work: Callable[[], object]) -> float:
    """Of a second run, as the first loads and warms up."""
    work()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
