"""From shards' predictions to rows, worst cases and warnings."""

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import permutations
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from pixrinse.models.assurance.certificates import Smoother
from pixrinse.models.assurance.sampling import Verdict
from pixrinse.models.evaluation.plan import Plan
from pixrinse.models.evaluation.records import Certified, CertifiedShare, Row, ShardResult, Summary, WorstCase
from pixrinse.models.evaluation.spec import CertifySpec, Threat

Flags = NDArray[np.bool_]


class Tally:
    """Takes the steps one at a time, and keeps only a few numbers for each image."""

    def __init__(self, plan: Plan, load: Callable[[int], ShardResult]) -> None:
        self.plan = plan
        self.rows: list[Row] = []
        self.predictions: list[list[int]] = []
        self.engines: set[str] = set()
        self.certificates: list[Verdict] | None = None
        self._certified: Certified | None = None
        self._clean: dict[str, Flags] = {}
        self._survived: dict[tuple[str, Any], list[Flags]] = defaultdict(list)
        for number in range(len(plan.steps)):
            self._add(number, [load(shard) for shard in plan.shards_of(number)])

    def _add(self, number: int, shards: list[ShardResult]) -> None:
        step, attack, count = self.plan.steps[number], self.plan.steps[number].attack, self.plan.count
        draws = {name: np.concatenate([s.scores[name].predictions for s in shards]) for name in shards[0].scores}
        if not attack:
            self.labels = np.concatenate([shard.labels for shard in shards])
            self._clean = {name: classes[:, 0] == self.labels for name, classes in draws.items()}
        if step.certify and (parts := [shard.certificates for shard in shards if shard.certificates]):
            self.certificates = [verdict for part in parts for verdict in part.verdicts]
            self._certified = certified(step.certify, parts[0].sigma, self.certificates, self.labels.tolist())
        targets = [target for shard in shards for target in shard.targets or []]
        fooled = self._clean["none"] & (draws["none"][:, 0] != self.labels)
        self.engines |= {shard.engine for shard in shards}
        for purifier in step.purifiers:
            classes = draws[purifier]
            right = classes == self.labels[:, None]
            served = right[:, 0]
            majority = np.array([Counter(row).most_common(1)[0][0] for row in classes.tolist()])
            differentiated = attack and attack.attack.gradients
            flagged = np.array([flag for shard in shards for flag in shard.scores[purifier].flagged or []], bool)
            succeeded = fooled if step.target == "none" else self._clean[purifier] & ~served
            row = Row(
                **share(served),
                attack=attack.name if attack else "clean",
                threat=attack.threat if attack else None,
                purifier=purifier,
                title=attack.title if attack else "clean",
                step=number,
                norm=attack.norm if attack else None,
                epsilon=attack.epsilon if attack else None,
                gradient="none" if not differentiated else "exact" if shards[0].exact_gradient else "bpda",
                draws=classes.shape[1],
                accuracy_worst_draw=right.all(1).mean(),
                accuracy_majority=(majority == self.labels).mean(),
                attack_success_rate=_rate(classes[:, 0] == targets if targets else ~served, self._clean[purifier])
                if attack
                else None,
                recovery_rate=_rate(served, fooled),
                linf_max=max(max(shard.linf) for shard in shards),
                l2_mean=sum(sum(shard.l2) for shard in shards) / count,
                ms_per_image=sum(shard.scores[purifier].ms for shard in shards) / count,
                attack_seconds_per_image=sum(shard.attack_seconds for shard in shards) / count,
                flagged=flagged.mean() if len(flagged) else None,
                detection_rate=_rate(flagged, succeeded) if len(flagged) else None,
            )
            self.rows.append(row)
            self.predictions.append(classes[:, 0].tolist())
            for threat in (attack.threat, "all") if attack else ():
                self._survived[purifier, threat].append(served & self._clean[purifier])

    def summary(self, labelled: bool) -> Summary:
        worst = [
            WorstCase(**share(np.all(survived, 0)), purifier=purifier, threat=threat)
            for (purifier, threat), survived in self._survived.items()
        ]
        warnings = sanity_checks(self.rows)
        if (found := self._certified) and found.largest_radius_l2 < found.curve[-1].radius_l2:
            warnings.append(f"{found.samples} samples can certify no radius over {found.largest_radius_l2:.3f}.")
        if not labelled:
            warnings.append("The images have no labels. Accuracy here is agreement with the clean, undefended answer.")
        if self._clean["none"].mean() < 0.25:
            warnings.append("The undefended classifier gets few clean images right. Indices must start at 0: check.")
        if len(self.engines) > 1:
            warnings.append(f"Workers scored on different engines: {', '.join(sorted(self.engines))}.")
        worst.sort(key=lambda case: [*get_args(Threat), "all"].index(case.threat))
        return Summary(results=self.rows, worst_case=worst, warnings=warnings, certified=self._certified)


def share(flags: Flags) -> dict[str, Any]:
    interval = binomtest(int(flags.sum()), len(flags)).proportion_ci()
    return {"images": len(flags), "accuracy": flags.mean(), "ci95": (interval.low, interval.high)}


def certified(spec: CertifySpec, sigma: float, verdicts: list[Verdict], labels: list[int]) -> Certified:
    smoother = Smoother(spec.purifier or "", sigma)
    right = np.array([verdict.class_id == label for verdict, label in zip(verdicts, labels, strict=True)])
    radii = np.array([verdict.radius_l2 for verdict in verdicts])
    return Certified(
        **spec.model_dump(include={"purifier", "samples", "alpha"}),
        sigma=sigma,
        abstained=np.mean([verdict.class_id is None for verdict in verdicts]),
        largest_radius_l2=smoother.largest_radius(spec),
        curve=[CertifiedShare(**share(right & (radii >= radius)), radius_l2=radius) for radius in spec.radii],
    )


def _rate(flags: Flags, among: Flags) -> float | None:
    return float(flags[among].mean()) if among.any() else None


def sanity_checks(rows: list[Row]) -> list[str]:
    """Signs that a figure is higher than a better attacker would leave it."""
    warnings = []
    if not any(row.threat == "adaptive" for row in rows):
        warnings.append("No adaptive attack was run. These figures say nothing of an attacker who knows the defence.")
    for row in rows:
        if row.gradient == "bpda":
            warnings.append(f"{row.purifier} has no exact gradient. BPDA stood in, which can overstate robustness.")
    for a, b in permutations([row for row in rows if row.epsilon and "targeted" not in row.title], 2):
        if (a.purifier, a.norm) != (b.purifier, b.norm) or (b.epsilon or 0) > (a.epsilon or 0):
            continue
        through_purifier = a.threat == "adaptive" and a.gradient != "none" and a.purifier != "none"
        if through_purifier and (b.threat != "adaptive" or b.gradient == "none") and b.accuracy < a.ci95[0]:
            warnings.append(
                f"On {a.purifier}, {b.threat} {b.title} beat adaptive {a.title}. "
                "The gradients may be masked, so the adaptive figure is too high."
            )
        elif (a.attack, a.threat) == (b.attack, b.threat) and b.epsilon != a.epsilon and b.accuracy < a.ci95[0]:
            warnings.append(f"On {a.purifier}, {a.title} did less than {b.title}. It may need more steps.")
    return list(dict.fromkeys(warnings))
