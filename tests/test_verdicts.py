"""What a report concludes from given predictions, and what a comparison does."""

import numpy as np
import pytest

from pixrinse.models.evaluation.comparison import LEVEL, p_values
from pixrinse.models.evaluation.estimate import estimate_from_history
from pixrinse.models.evaluation.label_check import fit_of
from pixrinse.models.evaluation.plan import Plan
from pixrinse.models.evaluation.records import Scores, ShardResult
from pixrinse.models.evaluation.report.summary import Tally
from pixrinse.models.evaluation.spec import EvaluationSpec

COUNT = 100
LABELS = np.arange(COUNT) % 10


def judge(attack, *steps, labels=LABELS):
    """Each step gives, by purifier, how many of the images are right."""
    spec = EvaluationSpec(
        dataset="", purifiers=[name for name in steps[0] if name != "none"], attacks=[attack], batch=COUNT
    )

    def load(shard):
        classes = {name: np.where(np.arange(COUNT) < right, LABELS, 99) for name, right in steps[shard].items()}
        scores = {name: Scores(predictions=each[:, None].tolist(), ms=100) for name, each in classes.items()}
        sizes = {"linf": [0] * COUNT, "l2": [0] * COUNT, "attack_seconds": 200, "exact_gradient": True}
        return ShardResult(engine="e", labels=labels.tolist(), targets=None, scores=scores, random_target=True, **sizes)

    summary = Tally(Plan(spec, COUNT), load).summary(labelled=True, classes=1000)
    return summary, {(finding.purifier, finding.threat): finding.outcome for finding in summary.findings}


@pytest.mark.parametrize(
    ("clean", "bare", "defended", "outcome"),
    [
        (88, 0, 85, "holds"),
        (88, 0, 50, "partial"),
        (88, 0, 10, "fails"),
        (88, 40, 42, "unclear"),
        (88, 60, 30, "worse"),
        (10, 0, 10, "fails"),
        (10, 60, 10, "worse"),
        (90, 90, 90, "untested"),
    ],
)
def test_each_outcome_is_beside_no_defence(clean, bare, defended, outcome):
    summary, outcomes = judge({"name": "pgd"}, {"none": 90, "p": clean}, {"none": bare, "p": defended})
    assert outcomes["p", "classifier"] == outcome
    assert (outcomes["p", None] == "worse") == (clean == 10)
    assert (summary.recommendation[0] == "Use p.") == (outcome in ("holds", "partial"))


def test_a_purifier_that_ruins_the_images_is_not_the_best():
    summary, _ = judge({"name": "pgd"}, {"none": 90, "ruin": 30, "fair": 88}, {"none": 0, "ruin": 30, "fair": 60})
    first, cost, threat, missing, sample = summary.recommendation
    assert first == "Use fair."
    assert "2.0 points" in cost and "holds in part" in threat and "Nothing was tried" in missing
    assert "too small" in sample and "10 points" in sample


def test_shuffled_labels_get_no_verdict():
    shuffled = np.random.default_rng(0).permutation(LABELS)
    summary, outcomes = judge({"name": "pgd"}, {"none": 100, "p": 100}, {"none": 0, "p": 100}, labels=shuffled)
    assert (summary.label_fit, outcomes) == ("suspect", {})
    assert "No verdict" in summary.recommendation[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({}, None), ({"steps": 2}, "`steps`"), ({"draws": 1}, "`draws`"), ({"step_size": 0.0001}, "too small")],
)
def test_a_weak_adaptive_attack_proves_nothing(options, cause):
    attack = {"name": "pgd", "threat": "adaptive"} | options
    summary, outcomes = judge(attack, {"none": 90, "p": 90}, {"none": 80, "p": 80})
    assert outcomes["p", "adaptive"] == ("untested" if cause else "holds")
    assert [cause in warning for warning in summary.warnings] == ([True] if cause else [])


@pytest.mark.parametrize("classes", [2, 10, 1000])
@pytest.mark.parametrize("count", [3, 8, 128])
def test_true_labels_seldom_fail_the_check_and_random_ones_seldom_pass(classes, count):
    rng, stopped, passed = np.random.default_rng(0), 0, 0
    for _ in range(100):
        labels, noise = rng.integers(classes, size=(2, count))
        stopped += fit_of(labels, np.where(rng.random(count) < 0.75, labels, noise), classes).certain
        passed += not fit_of(labels, noise, classes).fault
    assert stopped <= 3
    assert passed <= (0 if count > 8 else 20 if classes == 2 else 5)


def test_one_class_or_a_lopsided_dataset_is_not_suspect():
    assert not fit_of([7] * 50, [7] * 30 + [8] * 20, 1000).fault
    assert not fit_of([7] * 98 + [3] * 2, [7] * 80 + [500] * 20, 1000).fault


def test_many_rows_raise_no_more_false_alarms_than_one_and_a_fall_in_one_is_found():
    rng = np.random.default_rng(0)
    runs = rng.choice(np.array([-1, 0, 1], np.int8), (60, 20, 100), p=[0.05, 0.9, 0.05])
    assert sum(min(p_values(falls)) < LEVEL for falls in runs) <= 7
    runs[0, 3, :25] = 1
    assert np.flatnonzero(np.less(p_values(runs[0]), LEVEL)).tolist() == [3]
    assert p_values(np.zeros((2, 9), np.int8)) == [1, 1]


def test_an_estimate_follows_the_last_evaluations_pace():
    def plan(steps, images):
        return Plan(
            EvaluationSpec(dataset="", purifiers=["p"], votes=1, attacks=[{"name": "pgd", "steps": steps}]), images
        )

    rows = judge({"name": "pgd"}, {"none": 90, "p": 90}, {"none": 0, "p": 0})[0].results  # 2 s for 10 steps
    estimate = estimate_from_history(plan(20, 300), [(plan(10, COUNT), rows)])
    assert (estimate.seconds, estimate.text) == (pytest.approx(1200, 0.01), "About 20 minutes for 300 images.")
    assert not estimate_from_history(plan(20, 300), []).measured
