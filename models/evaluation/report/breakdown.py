"""Where a defence is weak: accuracy by class, and the images that fail most often."""

from collections import Counter

import numpy as np

from pixrinse.models.evaluation.records import ClassResult, HardImage, Report

HARDEST = 20


def by_class(report: Report) -> list[ClassResult]:
    """The class with the lowest accuracy behind a purifier comes first."""
    labels = np.array(report.labels)
    right = np.array(report.predictions) == labels
    purifiers = np.array([row.purifier for row in report.results])
    clean = {row.purifier: flags for row, flags in zip(report.results, right, strict=True) if not row.step}
    survived = {name: right[purifiers == name].all(0) for name in clean if report.worst_case}
    results = []
    for label in sorted(set(report.labels)):
        members = labels == label
        results.append(
            ClassResult(
                label=label,
                name=report.class_name(label),
                images=int(members.sum()),
                clean={name: flags[members].mean() for name, flags in clean.items()},
                worst_case={name: flags[members].mean() for name, flags in survived.items()},
            )
        )
    judged = report.spec.judged

    def strength(result: ClassResult) -> tuple[float, float, int]:
        worst = min(result.worst_case.get(name, 0) for name in judged)
        return worst, min(result.clean[name] for name in judged), -result.images

    return sorted(results, key=strength)


def hardest(report: Report) -> list[HardImage]:
    """Counted over the rows of the purifiers."""
    judged = [row.purifier in report.spec.judged for row in report.results]
    predictions = np.array(report.predictions)[judged]
    wrong = predictions != np.array(report.labels)
    failures = wrong.sum(0)
    images = []
    for image in np.argsort(-failures, kind="stable")[:HARDEST]:
        if failures[image]:
            [(commonest, _)] = Counter(predictions[wrong[:, image], image].tolist()).most_common(1)
            images.append(
                HardImage(
                    name=report.names[image],
                    class_name=report.class_name(report.labels[image]),
                    failures=int(failures[image]),
                    rows=len(predictions),
                    mistaken_for=report.class_name(commonest),
                )
            )
    return images
