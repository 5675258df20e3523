"""Gathers a finished evaluation into its report, and picks the images for its gallery."""

import hashlib
import platform
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import numpy as np

from pixrinse.models.evaluation.harness import Harness
from pixrinse.models.evaluation.records import Embedding, Report, ShardResult
from pixrinse.models.evaluation.report.breakdown import by_class, hardest
from pixrinse.models.evaluation.report.embedding import embed
from pixrinse.models.evaluation.report.summary import Tally
from pixrinse.models.evaluation.suite import NO_ORIGINALS
from pixrinse.models.images import Pixels
from pixrinse.models.loading.hub import stock_weights, surrogate_weights
from pixrinse.models.profile import NO_GRADIENTS, PurifierSpec
from pixrinse.models.system.files import file_hash
from pixrinse.models.tensors import gradient_dtype

EMBEDDED_CLASSES, EMBEDDED_PER_CLASS = 10, 15
EXHIBITS_PER_STEP = 2


@dataclass(frozen=True)
class Panel:
    caption: str
    pixels: Pixels
    prediction: int | None = None


@dataclass(frozen=True)
class Exhibit:
    title: str
    name: str
    label: int
    panels: list[Panel]


class Reporter:
    def __init__(self, harness: Harness, result: Callable[[int], ShardResult], images: Callable[[int], Pixels]) -> None:
        """`result` and `images` load what a shard gave."""
        self.harness = harness
        self.plan = harness.plan
        self.result = lru_cache(maxsize=4)(result)
        self.images = lru_cache(maxsize=2)(images)  # Neighbouring images share a shard.
        self.tally = Tally(self.plan, result)

    def report(self, evaluation_id: str, created: str) -> Report:
        labelled = self.harness.items[0].label is not None
        profile, spec = self.harness.attacker.profile, self.plan.spec
        summary = self.tally.summary(labelled, len(profile.labels))
        originals = [item.original for item in self.harness.items if item.original]
        if spec.attacks and not originals:
            summary.warnings.append(NO_ORIGINALS)
        if not profile.manifest.has_gradients:
            summary.warnings.append(f"The strongest attacks were left out, and would leave less. {NO_GRADIENTS}")
        adapted = [name for name in spec.purifiers if profile.adapter(name) != "none"]
        if adapted and {attack.adapted for attack in spec.attacks} - {None} == {False}:
            summary.warnings.append(
                f"The classifier is adapted behind {', '.join(adapted)}, and the attacks under the classifier threat "
                "had only the stock weights. Give one the option `adapted` to test an attacker who has both."
            )
        seen = set(self.tally.labels.tolist()).union(*self.tally.predictions)
        files = repr([(original.size, original.checksum) for original in originals])
        report = Report(
            **dict(summary),
            id=evaluation_id,
            created=created,
            spec=self.plan.spec,
            reference="labels" if labelled else "clean predictions",
            provenance=self._provenance(),
            embedding=self._embedding(),
            names=[item.name for item in self.harness.items],
            labels=self.tally.labels.tolist(),
            predictions=self.tally.predictions,
            certificates=self.tally.certificates,
            images_digest=hashlib.sha256(files.encode()).hexdigest()[:16] if originals else None,
            class_names={label: profile.labels[label] for label in sorted(seen)},
        )
        report.by_class, report.hardest = by_class(report), hardest(report)
        return report

    def gallery(self) -> list[Exhibit]:
        """The first images of each attack, whether or not they flatter the defence."""
        exhibits = []
        for number, step in enumerate(self.plan.steps):
            for image in range(min(EXHIBITS_PER_STEP, self.plan.count) if step.attack else 0):
                clean, attacked = self.harness.read([image])[0], self._attacked(number, [image])
                difference = attacked[0].astype(float) - clean
                gain = 127 / max(1, np.abs(difference).max())
                before, after = (self._served(n, image) for n in (0, number))
                panels = [
                    Panel("original", clean, before["none"]),
                    Panel("attacked", attacked[0], after["none"]),
                    Panel(f"difference, times {gain:.0f}", (128 + gain * difference).astype(np.uint8)),
                ]
                for name in (name for name in step.purifiers if name != "none"):
                    purified = self.harness.engine.purify(name, self.harness.samples(attacked))[0]
                    panels.append(Panel(f"purified by {name}", purified, after[name]))
                exhibits.append(Exhibit(step.title, self.harness.items[image].name, self.tally.labels[image], panels))
        return exhibits

    def _served(self, step: int, image: int) -> dict[str, int]:
        """The class that each purifier gave."""
        shard, place = self.plan.shard_with(step, image)
        return {name: scores.predictions[place][0] for name, scores in self.result(shard).scores.items()}

    def _attacked(self, step: int, images: list[int]) -> Pixels:
        places = (self.plan.shard_with(step, image) for image in images)
        return np.stack([self.images(shard)[place].copy() for shard, place in places])

    def _embedding(self) -> Embedding | None:
        """Of the first attack, on the commonest classes. The features are the classifier's logits."""
        labels = self.tally.labels
        common = [label for label, _ in Counter(labels.tolist()).most_common(EMBEDDED_CLASSES)]
        chosen = sorted(int(i) for label in common for i in np.flatnonzero(labels == label)[:EMBEDDED_PER_CLASS])
        steps = list(enumerate(self.plan.steps))[1:]
        if len(chosen) < 3 or not steps:
            return None
        number, step = next(((n, s) for n, s in steps if s.purifiers != ["none"]), steps[0])
        attacked = self._attacked(number, chosen)
        groups = {"original": ("none", self.harness.read(chosen)), "attacked": ("none", attacked)}
        groups |= {f"purified by {name}": (name, attacked) for name in step.purifiers if name != "none"}
        features = {group: self.harness.logits(name, pixels) for group, (name, pixels) in groups.items()}
        kept = labels[chosen].tolist()
        return Embedding(title=step.title, labels=kept, clusters=embed(features, kept, self.plan.spec.seed))

    def _provenance(self) -> dict[str, Any]:
        profile, spec = self.harness.attacker.profile, self.plan.spec
        purifiers = [*spec.purifiers, *([spec.certify.purifier] if spec.certify and spec.certify.purifier else [])]
        weights = {profile.manifest.classifier: stock_weights(profile)}
        weights |= {a.surrogate: surrogate_weights(profile, a.surrogate) for a in spec.attacks if a.surrogate}
        weights |= {path.name: path for name in purifiers for path in profile.files(name).values()}
        lenders = filter(None, map(profile.classifier_profile, purifiers))
        weights |= {lender.folder.name: stock_weights(lender) for lender in lenders}
        packages = ("pixrinse", "torch", "timm", "openvino", "pyautoattack", "numpy", "pillow")
        return {
            "profile_name": profile.manifest.name,
            "profile_version": profile.manifest.version,
            "classifier": profile.manifest.classifier,
            "profile_fingerprint": profile.fingerprint,
            "purifiers": {name: _settings(profile.manifest.purifiers[name]) for name in purifiers},
            "engines": sorted(self.tally.engines),
            "gradient_type": str(gradient_dtype(self.harness.attacker.device)),
            "weights_sha256": {name: file_hash(path) for name, path in weights.items()},
            "versions": {"python": platform.python_version()} | {name: version(name) for name in packages},
        }


def _settings(spec: PurifierSpec) -> dict[str, Any]:
    return spec.settings | spec.model_dump(include={"dial"})
