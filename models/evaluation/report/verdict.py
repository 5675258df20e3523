"""Judges each purifier against each threat, beside no defence, and says in plain words what to use."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import get_args

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

from pixrinse.models.evaluation.records import Finding, Outcome
from pixrinse.models.evaluation.spec import Threat

Flags = NDArray[np.bool_]  # For each image, whether it is right.

ATTACKERS = {
    "transfer": "an attacker with a different classifier",
    "classifier": "an attacker with this classifier, but not the purifier",
    "query": "an attacker with only an API key, who calls many times",
    "adaptive": "an attacker who knows the whole defence",
}
PHRASES: dict[Outcome, str] = {
    "holds": "holds",
    "partial": "holds in part",
    "fails": "fails",
    "worse": "is worse than no defence",
    "unclear": "is not clearly better than no defence",
    "untested": "was not put to the test",
}
LEVEL = 0.05
# Shares of the images that the undefended classifier gets right when clean.
HOLDS, FAILS = 0.85, 0.2
WANTED_MARGIN = 0.05


@dataclass
class Evidence:
    clean: dict[str, Flags]  # By purifier, with `none`.
    survived: Mapping[tuple[str, Threat], Flags]  # Right when clean, and under every attack of the threat.
    weak: set[str] = field(default_factory=set)  # Purifiers whose adaptive attacks were all too weak to trust.

    @property
    def purifiers(self) -> list[str]:
        return [name for name in self.clean if name != "none"]

    def threats(self, purifier: str) -> list[Threat]:
        return [threat for threat in get_args(Threat) if (purifier, threat) in self.survived]


def surely_more(one: Flags, other: Flags) -> bool:
    """McNemar's exact test, one-sided: only the images on which the two differ say anything."""
    wins, losses = int((one & ~other).sum()), int((other & ~one).sum())
    return bool(wins and binom.sf(wins - 1, wins + losses, 0.5) < LEVEL)


def findings(evidence: Evidence) -> list[Finding]:
    found = []
    for purifier in evidence.purifiers:
        found.append(_when_clean(evidence, purifier))
        found += [_against(evidence, purifier, threat) for threat in evidence.threats(purifier)]
    return found


def _when_clean(evidence: Evidence, purifier: str) -> Finding:
    own, bare = evidence.clean[purifier], evidence.clean["none"]
    figures = f"{own.mean():.1%} are right, against {bare.mean():.1%} undefended"
    cost = 100 * (bare.mean() - own.mean())
    outcome: Outcome
    if surely_more(bare, own):
        outcome, text = "worse", f"is worse than no defence on clean images, by {cost:.1f} points"
    elif cost > 0:
        outcome, text = "unclear", f"costs {cost:.1f} points on clean images, which may be chance"
    else:
        outcome, text = "holds", "costs nothing on these clean images"
    return Finding(purifier=purifier, threat=None, outcome=outcome, text=f"{purifier} {text}: {figures}.")


def _against(evidence: Evidence, purifier: str, threat: Threat) -> Finding:
    """Every purifier is held to the undefended classifier's clean accuracy, so ruining the images gains nothing."""
    own, bare = evidence.survived[purifier, threat], evidence.survived.get(("none", threat))
    kept = own.sum() / max(1, int(evidence.clean["none"].sum()))
    tried = own if bare is None else bare
    fooled = (evidence.clean[purifier if bare is None else "none"] & ~tried).any()
    outcome: Outcome
    reason = ""
    if bare is not None and surely_more(bare, own):
        outcome = "worse"
    elif kept < FAILS:
        outcome = "fails"
    elif not fooled:
        outcome, reason = "untested", ", as the attacks fooled nothing" + ("" if bare is None else " undefended")
    elif not surely_more(own, np.zeros_like(own) if bare is None else bare):
        outcome = "unclear"
    elif threat == "adaptive" and purifier in evidence.weak:
        outcome, reason = "untested", ", as the attacks were too weak to trust"
    else:
        outcome = "holds" if kept >= HOLDS else "partial"
    beside = "" if bare is None else f", against {bare.mean():.1%} undefended"
    text = f"{purifier} {PHRASES[outcome]}{reason}: {own.mean():.1%} stay right{beside}."
    return Finding(purifier=purifier, threat=threat, outcome=outcome, text=text)


def recommend(evidence: Evidence, found: list[Finding]) -> list[str]:
    """Of the purifiers that clearly help against some threat, the one that keeps most images over all the threats."""

    def merit(purifier: str) -> tuple[float, float]:
        kept = [evidence.survived[purifier, threat].mean() for threat in evidence.threats(purifier)]
        return fmean(kept or [0]), evidence.clean[purifier].mean()

    helpful = [finding.purifier for finding in found if finding.threat and finding.outcome in ("holds", "partial")]
    best = max(helpful or evidence.purifiers, key=merit, default=None)
    own = [finding for finding in found if finding.purifier == best]
    sentences = [_choice(evidence, best, bool(helpful))]
    for finding in own:
        attacker = f"Against {ATTACKERS.get(finding.threat, finding.threat)}, " if finding.threat else ""
        sentences.append(attacker + finding.text)
    tested = {threat for _, threat in evidence.survived}
    if tested and "adaptive" not in tested:
        sentences.append(f"Nothing was tried by {ATTACKERS['adaptive']}.")
    return [*sentences, _sample_size(len(evidence.clean["none"]))]


def _choice(evidence: Evidence, best: str | None, helps: bool) -> str:
    if not evidence.survived:
        return "No attack was run, so no purifier can be recommended."
    if best is None:
        return "Only the undefended classifier was tested, so no purifier can be recommended."
    if not helps:
        return "No purifier can be recommended: there is no clear gain over no defence."
    if evidence.clean[best].sum() < HOLDS * evidence.clean["none"].sum():
        return f"{best} did best under attack, but use it only if you can bear its cost on clean images."
    return f"Use {best}."


def _sample_size(images: int) -> str:
    """From the 95% interval at an accuracy of one half, where it is widest."""
    margin = 1.96 * 0.5 / math.sqrt(images)
    needed = math.ceil((1.96 * 0.5 / WANTED_MARGIN) ** 2)
    if images >= needed:
        return f"The sample of {images:,} is large enough: each figure is within about {100 * margin:.0f} points."
    return (
        f"The sample of {images} is too small to tell any but large differences: a figure may be off by "
        f"{min(100, 100 * margin):.0f} points. {needed} images would bring that to {100 * WANTED_MARGIN:.0f}."
    )
