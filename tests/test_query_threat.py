"""The attacker who calls many times, and the adaptive attacker's choice among a defence's branches."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from linear import Linear, grey, write_profile
from pydantic import ValidationError

from pixrinse.models.assurance.guard import Guard, unguarded
from pixrinse.models.attacks.victim import Goal, Victim
from pixrinse.models.evaluation.attacker import Attacker, attack_branches
from pixrinse.models.evaluation.endpoint import Endpoint
from pixrinse.models.evaluation.harness import Harness
from pixrinse.models.evaluation.plan import Plan
from pixrinse.models.evaluation.report.summary import Tally
from pixrinse.models.evaluation.spec import AttackSpec, EvaluationSpec
from pixrinse.models.tensors import to_images

COUNT = 40


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    return write_profile(tmp_path_factory.mktemp("linear"))


def right_after(tries, profile):
    """The share of close calls that a noisy defence gets right in all of so many dithered tries."""
    pixels = np.random.default_rng(0).integers(131, 136, (COUNT, 8, 8, 3), np.uint8)
    images, goal = to_images(torch.tensor(pixels)), Goal(torch.ones(COUNT, dtype=torch.long))
    spec, engine = AttackSpec(name="retry", epsilon="1/255", steps=1, tries=tries), Linear(profile)
    service = Endpoint(lambda samples: engine.classify("diffusion", samples), "secret", spec, images, goal)
    torch.manual_seed(0)
    service.meet(Victim(lambda x: 0 * x.mean((2, 3))))
    assert np.abs(service.pixels.astype(int) - pixels).max() == 1
    return np.mean(service.classes)


def test_retries_beat_a_noisy_defence_unless_it_is_guarded(profile, monkeypatch):
    once, guarded = right_after(1, profile), right_after(30, profile)

    async def never_recognise(self, caller, sample):
        return unguarded(sample)

    monkeypatch.setattr(Guard, "recognise", never_recognise)
    assert once > 0.7
    assert guarded >= once - 0.05
    assert right_after(30, profile) < 0.25


def test_a_report_counts_what_the_caller_was_told(profile, monkeypatch):
    pixels = np.stack([grey(128), grey(200)])
    attack = {"name": "square", "threat": "query", "epsilon": "8/255", "steps": 300}
    plan = Plan(EvaluationSpec(dataset="", purifiers=["none", "wiener"], attacks=[attack]), 2)
    monkeypatch.setattr(Attacker, "victim", lambda *_: Victim(None))  # This attacker has no model.
    items = [SimpleNamespace(name=str(row), label=1, row=row) for row in range(2)]
    harness = Harness(
        plan, items, lambda rows: pixels[rows], Attacker(profile), Linear(profile), "secret", lambda: None
    )
    results = [harness.run(shard)[0] for shard in range(plan.shards)]
    rows = Tally(plan, results.__getitem__).rows
    assert [(row.threat, row.purifier, row.accuracy) for row in rows] == [
        (None, "none", 1),
        (None, "wiener", 1),
        ("query", "none", 0.5),
        ("query", "wiener", 0.5),
    ]


def test_only_attacks_that_need_no_gradient_of_the_service_can_query_it():
    assert AttackSpec(name="retry").threat == "query"
    for options in ({"name": "pgd", "threat": "query"}, {"name": "retry", "threat": "adaptive"}):
        with pytest.raises(ValidationError, match="only under these threats"):
            AttackSpec(**options)


def test_each_image_gets_the_attack_on_the_branch_that_answers_it():
    """Red decides for an image without blue, and green for one with it."""

    def branch(channel):
        return lambda x: torch.stack([x[:, channel, 0, 0], 1 - x[:, channel, 0, 0]], 1)

    def whole(x):
        return torch.where(x[:, 2, 0] > 0.5, branch(1)(x), branch(0)(x))

    images, goal = torch.tensor([[0.6, 0.6, 0], [0.6, 0.6, 1]]).view(2, 3, 1, 1), Goal(torch.tensor([0, 0]))
    spec = AttackSpec(name="fgsm", threat="adaptive", epsilon=0.2)
    attacked = attack_branches(spec, [Victim(branch(0)), Victim(branch(1))], Victim(whole), images, goal)
    assert whole(attacked).argmax(1).tolist() == [1, 1]


@pytest.mark.parametrize("attack", [{"name": "fgsm"}, {"name": "square", "threat": "query", "steps": 300}])
def test_a_shard_that_is_attacked_in_slices_keeps_its_order(profile, monkeypatch, attack):
    pixels = np.stack([grey(level) for level in (200, 128, 210, 129, 220)])
    plan = Plan(EvaluationSpec(dataset="", purifiers=["none"], attacks=[attack | {"epsilon": "8/255"}]), len(pixels))
    brightness = Victim(lambda images: torch.stack([-images, images], 1).mean((2, 3, 4)))
    monkeypatch.setattr(Attacker, "victim", lambda *_: brightness)
    monkeypatch.setattr(Attacker, "branches", lambda *_: [brightness])
    monkeypatch.setattr("pixrinse.models.evaluation.attacker.SLICE_PIXELS", 2 * 8**2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    attacker = Attacker(profile)
    items = [SimpleNamespace(name=str(row), label=1, row=row) for row in range(len(pixels))]
    harness = Harness(plan, items, lambda rows: pixels[rows], attacker, Linear(profile), "secret", lambda: None)
    result, attacked = harness.run(1)
    assert attacker.device.type == "cuda" or len(attacker.slices(len(pixels), "none")) == 3
    assert np.abs(attacked.astype(int) - pixels).max() == 8
    assert result.scores["none"].predictions == [[1], [0], [1], [0], [1]]
