"""The checks that decide whether a release may go ahead."""

from dataclasses import dataclass

from pixrinse.models.evaluation.records import Comparison, LabelFit, Report

NO_LABELS = (
    "The images have no labels, so accuracy is only agreement with the undefended classifier. "
    "To gate on that, pass --allow-unlabelled."
)
SUSPECT = (
    "The labels do not fit the classifier, so the figures may mean nothing. If they are right, pass --trust-labels."
)


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    text: str


@dataclass(frozen=True)
class Gate:
    fail_under: float | None = None
    trust_labels: bool = False
    allow_unlabelled: bool = False

    def checks(self, report: Report, comparison: Comparison | None = None) -> list[Check]:
        """None, unless there is a threshold or a comparison to judge by."""
        if self.fail_under is None and comparison is None:
            return []
        checks = [self._labels(comparison.label_fit if comparison else report.label_fit)]
        if self.fail_under is not None:
            checks += [_threshold(report, purifier, self.fail_under) for purifier in report.spec.judged]
        if comparison:
            checks.append(Check("no regression", not comparison.regressed, comparison.text))
        return checks

    def _labels(self, fit: LabelFit) -> Check:
        if fit == "good":
            return Check("labels", True, "The labels fit the classifier.")
        if self.trust_labels if fit == "suspect" else self.allow_unlabelled:
            return Check("labels", True, f"The dataset is {fit}, which was allowed.")
        return Check("labels", False, SUSPECT if fit == "suspect" else NO_LABELS)


def _threshold(report: Report, purifier: str, least: float) -> Check:
    """Of the worst case over all attacks; or, if none ran, of the clean images."""
    worst = [case.accuracy for case in report.worst_case if (case.purifier, case.threat) == (purifier, "all")]
    clean = [row.accuracy for row in report.results if row.purifier == purifier]
    accuracy, kind = min(worst or clean), "worst-case" if worst else "clean"
    passed = accuracy >= least
    text = f"With {purifier}, the {kind} accuracy, {accuracy:.1%}, is {'at least' if passed else 'under'} {least:.1%}."
    return Check(f"{kind} accuracy of {purifier}", passed, text)
