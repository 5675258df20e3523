"""How long an evaluation will take: its passes through the model, times the seconds that one takes."""

from collections.abc import Callable, Iterable
from statistics import fmean

from pixrinse.models.evaluation.plan import Plan, Step
from pixrinse.models.evaluation.records import Estimate, Row

# Roughly, for ResNet-50 on two cores. A gradient counts as two passes.
USUAL_PASS_S = 0.04
USUAL_SCORE_S = 0.02
UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}


def attack_passes(step: Step) -> int:
    """For one image."""
    return step.cost - Step(None, step.purifiers, step.certify).cost


def estimate(
    plan: Plan, shards: Iterable[int], pass_seconds: Callable[[Step], float], score_seconds: float, measured: bool
) -> Estimate:
    per_image = []
    for step in plan.steps:
        purifiers = sum(name != "none" for name in step.purifiers)
        scorings = 1 + purifiers * plan.spec.votes + (step.certify.draws if step.certify else 0)
        attacking = attack_passes(step) * pass_seconds(step) if step.attack else 0
        per_image.append(attacking + scorings * score_seconds)
    seconds = sum(
        per_image[shard % len(plan.steps)] * len(plan.images(shard)) for shard in shards if shard < plan.shards
    )
    basis = "" if measured else " That assumes ResNet-50 on two cores, as no evaluation has finished here yet."
    text = f"About {in_words(seconds)} for {_counted(plan.count, 'image')}.{basis}"
    return Estimate(images=plan.count, seconds=round(seconds, 1), measured=measured, text=text)


def estimate_from_history(plan: Plan, history: Iterable[tuple[Plan, list[Row]]]) -> Estimate:
    """At the pace of the first of these finished evaluations that had an attack; or, without one, the usual pace."""
    shards = range(plan.shards)
    for earlier, rows in history:
        seconds = {row.step: row.attack_seconds_per_image for row in rows if row.step}
        if seconds:
            pace = sum(seconds.values()) / max(1, sum(attack_passes(earlier.steps[step]) for step in seconds))
            score_seconds = fmean(row.ms_per_image for row in rows) / 1000
            return estimate(plan, shards, _always(pace), score_seconds, measured=True)
    return estimate(plan, shards, _always(USUAL_PASS_S), USUAL_SCORE_S, measured=False)


def in_words(seconds: float) -> str:
    unit = next((name for name, length in UNITS.items() if seconds >= 2 * length), "second")
    return _counted(max(1, round(seconds / UNITS[unit])), unit)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _always(seconds: float) -> Callable[[Step], float]:
    return lambda step: seconds
