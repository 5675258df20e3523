"""The arithmetic of a report, on predictions that are small enough to check by eye."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pixrinse.models.evaluation.plan import Plan
from pixrinse.models.evaluation.records import Scores, ShardResult
from pixrinse.models.evaluation.report.embedding import measure
from pixrinse.models.evaluation.report.summary import Tally, share
from pixrinse.models.evaluation.spec import EvaluationSpec


def summarise(attacks, *steps, targets=None, exact=True):
    """The right class is always 0. Each step gives the classes under `none`, and by draw under `pix2pix`."""
    count = len(steps[0][0])

    def load(shard):
        bare, defended = steps[shard]
        scores = {"none": Scores(predictions=[[c] for c in bare], ms=0), "pix2pix": Scores(predictions=defended, ms=8)}
        sizes = {"linf": [0.1] * count, "l2": [2] * count, "attack_seconds": 1, "exact_gradient": exact or not shard}
        return ShardResult(engine="e", labels=[0] * count, targets=targets if shard else None, scores=scores, **sizes)

    spec = EvaluationSpec(dataset="", purifiers=["pix2pix"], attacks=attacks)
    return Tally(Plan(spec, count), load).summary(labelled=True)


def test_each_figure_follows_its_definition():
    clean = [0, 0, 0, 1], [[0, 0, 0], [0, 0, 0], [1, 0, 0], [0, 0, 0]]
    first = [1, 1, 0, 1], [[0, 1, 1], [1, 0, 0], [0, 0, 0], [0, 0, 0]]
    second = [1, 1, 1, 1], [[1, 1, 1], [0, 0, 0], [0, 0, 0], [0, 0, 0]]
    summary = summarise([{"name": "pgd"}, {"name": "fgsm", "threat": "transfer"}], clean, first, second)
    row = summary.results[1]
    assert (row.accuracy, row.accuracy_worst_draw, row.accuracy_majority) == (0.75, 0.5, 0.75)
    assert (row.attack_success_rate, row.recovery_rate, row.ms_per_image) == (pytest.approx(1 / 3), 0.5, 2)
    assert {case.threat: case.accuracy for case in summary.worst_case} == {
        "classifier": 0.5,
        "transfer": 0.5,
        "all": 0.25,
    }
    assert any("No adaptive attack" in warning for warning in summary.warnings)


def test_a_targeted_attack_succeeds_only_on_its_target():
    summary = summarise([{"name": "pgd", "targeted": True}], ([0, 0], [[0], [0]]), ([5, 5], [[5], [6]]), targets=[5, 5])
    assert (summary.results[1].accuracy, summary.results[1].attack_success_rate) == (0, 0.5)


@pytest.mark.parametrize("other", [{"name": "pgd", "threat": "transfer"}, {"name": "square", "threat": "adaptive"}])
def test_masked_gradients_and_bpda_are_flagged(other):
    right, wrong = ([0] * 8, [[0]] * 8), ([1] * 8, [[1]] * 8)
    attacks = [{"name": "pgd", "threat": "adaptive"}, other]
    assert summarise(attacks, right, wrong, right).warnings == []
    assert "masked" in " ".join(summarise(attacks, right, right, wrong).warnings)
    assert "BPDA" in " ".join(summarise(attacks, right, wrong, right, exact=False).warnings)


def test_intervals_are_clopper_pearson():
    assert share(np.zeros(200, bool))["ci95"] == pytest.approx((0, 1 - 0.025 ** (1 / 200)))


def test_centroid_distance_and_inertia():
    originals = np.array([[0, 0], [2, 0], [9, 9]], np.float32)
    cluster = measure("moved", originals + np.array([3, 4], np.float32), originals, [7, 7, 8])
    assert (cluster.centroid_distance, cluster.inertia) == (5, 1)


@given(st.integers(1, 60), st.none() | st.integers(1, 80))
def test_shards_cover_each_image_once_for_each_step(available, limit):
    plan = Plan(EvaluationSpec(dataset="", limit=limit, purifiers=["none", "pix2pix"]), available)
    assert len(set(plan.selection())) == min(available, limit or available)
    for step in range(len(plan.steps)):
        assert [image for shard in plan.shards_of(step) for image in plan.images(shard)] == list(range(plan.count))


def test_images_are_crafted_once_unless_the_attack_is_adaptive():
    attacks = [{"name": "pgd"}, {"name": "pgd", "threat": "adaptive"}]
    plan = Plan(EvaluationSpec(dataset="", purifiers=["jpeg", "pix2pix"], attacks=attacks), 1)
    assert [(step.target, len(step.purifiers)) for step in plan.steps[1:]] == [("none", 2), ("jpeg", 1), ("pix2pix", 1)]
