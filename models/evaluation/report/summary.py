"""From shards' predictions to rows, worst cases and warnings."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, get_args

import numpy as np
from scipy.stats import binomtest

from pixrinse.models.assurance.certificates import Smoother
from pixrinse.models.assurance.sampling import Verdict
from pixrinse.models.evaluation.label_check import fit_of
from pixrinse.models.evaluation.plan import Plan
from pixrinse.models.evaluation.records import Certified, CertifiedShare, Row, ShardResult, Summary, WorstCase
from pixrinse.models.evaluation.report.cautions import sanity_checks, weakness
from pixrinse.models.evaluation.report.verdict import Evidence, Flags, findings, recommend
from pixrinse.models.evaluation.spec import CertifySpec, Threat

UNLABELLED = "The images have no labels. Accuracy here is agreement with the clean, undefended answer."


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
        self._undefended: dict[Threat, list[Flags]] = defaultdict(list)  # Even where `none` was not asked for.
        self._weaknesses: dict[str, dict[str, str | None]] = defaultdict(dict)  # By purifier, then adaptive attack.
        for number in range(len(plan.steps)):
            self._add(number, [load(shard) for shard in plan.shards_of(number)])

    def _add(self, number: int, shards: list[ShardResult]) -> None:
        step = self.plan.steps[number]
        attack = step.attack
        draws = {name: np.concatenate([s.scores[name].predictions for s in shards]) for name in shards[0].scores}
        if not attack:
            self.labels = np.concatenate([shard.labels for shard in shards])
            self._bare_predictions = draws["none"][:, 0]
            self._clean = {name: classes[:, 0] == self.labels for name, classes in draws.items()}
        if step.certify:
            parts = [shard.certificates for shard in shards if shard.certificates]
            self.certificates = [verdict for part in parts for verdict in part.verdicts]
            self._certified = certified(step.certify, parts[0].sigma, self.certificates, self.labels.tolist())
        fooled = self._clean["none"] & (draws["none"][:, 0] != self.labels)
        self.engines |= {shard.engine for shard in shards}
        if attack and step.target == "none":
            self._undefended[attack.threat].append(self._clean["none"] & ~fooled)
        elif attack and attack.threat == "adaptive":
            random = shards[0].random_target or draws[step.target].shape[1] > 1
            self._weaknesses[step.target][attack.title] = weakness(attack, random)
        for purifier in step.purifiers:
            classes = draws[purifier]
            self.rows.append(self._row(number, purifier, shards, classes, fooled))
            self.predictions.append(classes[:, 0].tolist())
            if attack:
                survived = self._clean[purifier] & (classes[:, 0] == self.labels)
                self._survived[purifier, attack.threat].append(survived)
                self._survived[purifier, "all"].append(survived)

    def _row(self, number: int, purifier: str, shards: list[ShardResult], classes: Any, fooled: Flags) -> Row:
        """`classes` is (images, draws). `fooled` marks the images on which the undefended classifier was beaten."""
        step, count = self.plan.steps[number], self.plan.count
        attack = step.attack
        scores = [shard.scores[purifier] for shard in shards]
        right = classes == self.labels[:, None]
        served = right[:, 0]
        majority = np.array([Counter(row).most_common(1)[0][0] for row in classes.tolist()])
        targets = [target for shard in shards for target in shard.targets or []]
        reached_goal = classes[:, 0] == targets if targets else ~served
        beat_its_target = fooled if step.target == "none" else self._clean[purifier] & ~served
        flagged = np.array([flag for part in scores for flag in part.flagged or []], bool)
        engines = sorted({part.engine for part in scores if part.engine})
        gradient = "exact" if shards[0].exact_gradient else "bpda"
        return Row(
            **share(served),
            attack=attack.name if attack else "clean",
            threat=attack.threat if attack else None,
            purifier=purifier,
            title=attack.title if attack else "clean",
            step=number,
            norm=attack.norm if attack else None,
            epsilon=attack.epsilon if attack else None,
            gradient=gradient if attack and attack.attack.gradients else "none",
            draws=classes.shape[1],
            accuracy_worst_draw=right.all(1).mean(),
            accuracy_majority=(majority == self.labels).mean(),
            attack_success_rate=_rate(reached_goal, self._clean[purifier]) if attack else None,
            recovery_rate=_rate(served, fooled),
            linf_max=max(max(shard.linf) for shard in shards),
            l2_mean=sum(sum(shard.l2) for shard in shards) / count,
            ms_per_image=sum(part.ms for part in scores) / count,
            engine=" and ".join(engines) or None,
            attack_seconds_per_image=sum(shard.attack_seconds for shard in shards) / count,
            flagged=flagged.mean() if len(flagged) else None,
            detection_rate=_rate(flagged, beat_its_target) if len(flagged) else None,
        )

    def summary(self, labelled: bool, classes: int = 0) -> Summary:
        """`classes` is how many the classifier has. By default, as many as the labels and predictions show."""
        worst = [
            WorstCase(**share(np.all(survived, 0)), purifier=purifier, threat=threat)
            for (purifier, threat), survived in self._survived.items()
        ]
        worst.sort(key=lambda case: [*get_args(Threat), "all"].index(case.threat))
        summary = Summary(results=self.rows, worst_case=worst, warnings=self._warnings(), certified=self._certified)
        classes = classes or 1 + int(max(self.labels.max(), self._bare_predictions.max()))
        fault = fit_of(self.labels.tolist(), self._bare_predictions.tolist(), classes).fault if labelled else None
        if fault:
            summary.label_fit = "suspect"
            summary.recommendation = ["No verdict can be given, as the labels are suspect.", fault]
            summary.warnings.append(f"The labels are suspect. {fault}")
            return summary
        evidence = self._evidence()
        summary.label_fit = "good" if labelled else "unlabelled"
        summary.findings = findings(evidence)
        summary.recommendation = recommend(evidence, summary.findings)
        if not labelled:
            summary.warnings.append(UNLABELLED)
            summary.recommendation.insert(1, UNLABELLED)
        return summary

    def _evidence(self) -> Evidence:
        survived = {key: np.all(flags, 0) for key, flags in self._survived.items() if key[1] != "all"}
        survived |= {("none", threat): np.all(flags, 0) for threat, flags in self._undefended.items()}
        weak = {purifier for purifier, reasons in self._weaknesses.items() if all(reasons.values())}
        return Evidence(self._clean, survived, weak)

    def _warnings(self) -> list[str]:
        warnings = sanity_checks(self.rows)
        for purifier, reasons in self._weaknesses.items():
            if all(reasons.values()):
                for title, reason in reasons.items():
                    warnings.append(f"On {purifier}, adaptive {title} is too weak to trust: {reason}.")
        found = self._certified
        if found and found.largest_radius_l2 < found.curve[-1].radius_l2:
            warnings.append(f"{found.samples} samples can certify no radius over {found.largest_radius_l2:.3f}.")
        if len(self.engines) > 1:
            warnings.append(f"Workers scored on different engines: {', '.join(sorted(self.engines))}.")
        return warnings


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
