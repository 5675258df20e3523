"""Attacks, beside foolbox's, on a small network that learns real handwritten digits in a second."""

import foolbox
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F

from pixrinse.models.attacks import ATTACKS
from pixrinse.models.attacks.carlini_wagner import FIRST_WEIGHT
from pixrinse.models.attacks.forms import pgd_in_form
from pixrinse.models.attacks.victim import Goal, Victim, lengths
from pixrinse.models.errors import ServiceError
from pixrinse.models.evaluation.attacker import run_attack
from pixrinse.models.evaluation.budget import within_budget
from pixrinse.models.evaluation.spec import AttackSpec

OFFLINE = [name for name, kind in ATTACKS.items() if "classifier" in kind.threats and not kind.universal]


@pytest.fixture(scope="module")
def digits():
    torch.manual_seed(0)
    data = load_digits()
    images = (torch.tensor(data.images[:, None]).float() / 16 * 255).round() / 255
    labels = torch.tensor(data.target)
    layers = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(256, 64)]
    network = nn.Sequential(*layers, nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for batch in torch.randint(1500, (300, 64)):
        optimizer.zero_grad()
        F.cross_entropy(network(images[batch]), labels[batch], label_smoothing=0.05).backward()
        optimizer.step()
    network.eval().requires_grad_(False)
    right = network(images[1500:]).argmax(1) == labels[1500:]
    assert right.float().mean() > 0.85
    return network, images[1500:][right][:200], labels[1500:][right][:200]


def attack(digits, goal=None, **options):
    network, images, labels = digits
    torch.manual_seed(0)
    return run_attack(AttackSpec(**options), Victim(network), images, goal or Goal(labels))


def fooled(digits, images):
    return (digits[0](images).argmax(1) != digits[2]).float().mean().item()


def oracle(digits, their_attack, epsilon):
    torch.manual_seed(0)
    return their_attack(foolbox.PyTorchModel(digits[0], (0, 1), "cpu"), *digits[1:], epsilons=epsilon)[1]


@pytest.mark.parametrize(
    ("options", "theirs"),
    [
        ({"name": "fgsm", "epsilon": 0.08}, foolbox.attacks.FGSM()),
        ({"name": "ifgsm", "epsilon": 0.08}, foolbox.attacks.LinfBasicIterativeAttack(rel_stepsize=0.25, steps=10)),
        ({"name": "pgd", "epsilon": 0.08}, foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=10)),
        ({"name": "pgd", "norm": "l2", "epsilon": 0.5}, foolbox.attacks.L2PGD(rel_stepsize=0.25, steps=10)),
    ],
)
def test_bounded_attacks_are_as_strong_as_foolbox(digits, options, theirs):
    expected = fooled(digits, oracle(digits, theirs, options["epsilon"]))
    assert 0.15 < expected < 0.9, "the budget must leave room for a difference to show"
    assert fooled(digits, attack(digits, **options)) >= expected - 0.015


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("deepfool", foolbox.attacks.L2DeepFoolAttack(steps=50, candidates=10, overshoot=0.02)),
        ("cw", foolbox.attacks.L2CarliniWagnerAttack(4, steps=50, stepsize=0.01, initial_const=FIRST_WEIGHT)),
    ],
)
def test_minimal_attacks_are_as_strong_as_foolbox(digits, name, theirs):
    ours, expected = attack(digits, Goal(digits[2], rounded=False), name=name), oracle(digits, theirs, None)
    expected = expected.where(lengths(expected) > 1e-6, digits[1])  # Where foolbox's CW fails, it gives a black image.
    both = (digits[0](ours).argmax(1) != digits[2]) & (digits[0](expected).argmax(1) != digits[2])
    assert fooled(digits, ours) >= fooled(digits, expected) - 0.01
    assert both.sum() > 20
    assert lengths(ours - digits[1])[both].mean() <= 1.02 * lengths(expected - digits[1])[both].mean()


@pytest.mark.parametrize("options", [{"name": "deepfool"}, {"name": "cw", "step_size": 0.1}])
def test_minimal_attacks_survive_rounding(digits, options):
    assert fooled(digits, within_budget(digits[1], attack(digits, **options), "l2", None)) > 0.97


@pytest.mark.parametrize("name", [name for name in OFFLINE if "epsilon" in ATTACKS[name].options])
def test_more_budget_fools_more_and_a_huge_one_fools_nearly_all(digits, name):
    few = digits[0], digits[1][:30], digits[2][:30]
    small, large = (
        fooled(few, attack(few, name=name, epsilon=e)) for e in (0.1 if name == "autoattack" else 0.03, 0.6)
    )
    assert small < large > 0.85


@pytest.mark.parametrize("options", [{"name": "pgd", "epsilon": 0.4}, {"name": "cw", "step_size": 0.2}])
def test_targeted_attacks_reach_their_targets(digits, options):
    targets = (digits[2] + 3) % 10
    attacked = attack(digits, Goal(targets, targeted=True), targeted=True, **options)
    assert (digits[0](attacked).argmax(1) == targets).float().mean() > 0.9


def test_upset_steers_images_that_it_was_not_fitted_to(digits):
    network, images, _ = digits
    pattern = run_attack(AttackSpec(name="upset", epsilon=0.4), Victim(network), images[:32], 8)
    assert pattern.abs().max() <= 0.4 + 1e-6
    assert (network((images[32:] + pattern).clamp(0, 1)).argmax(1) == 8).float().mean() > 0.7


def test_averaging_over_draws_beats_a_single_draw(digits):
    network, images, labels = digits

    def noisy(x):
        return network(x + torch.randn_like(x))

    torch.manual_seed(0)
    spec = AttackSpec(name="fgsm", epsilon=0.15)
    one, many = (fooled(digits, run_attack(spec, Victim(noisy, draws), images, Goal(labels))) for draws in (1, 20))
    assert many > one + 0.1


@pytest.mark.parametrize("name", OFFLINE)
def test_every_attack_works_on_a_random_victim(digits, name):
    network, images, labels = few = digits[0], digits[1][:16], digits[2][:16]
    victim = Victim(lambda x: network(x + 0.02 * torch.randn_like(x)), draws=2)
    options = {"cw": {"step_size": 0.1, "confidence": 1}, "deepfool": {"overshoot": 0.5}}.get(name, {"epsilon": 0.6})
    torch.manual_seed(0)
    assert fooled(few, run_attack(AttackSpec(name=name, **options), victim, images, Goal(labels))) > 0.6


def test_a_nan_gradient_is_an_error_not_a_failed_attack(digits):
    with pytest.raises(ServiceError):
        attack((lambda x: digits[0](x * torch.nan), *digits[1:]), name="fgsm")


@given(st.sampled_from(["linf", "l2"]), st.floats(0.004, 0.99), st.floats(0, 3), st.integers(0, 1000))
def test_the_harness_enforces_the_budget_on_8_bit_images(norm, epsilon, cheating, seed):
    torch.manual_seed(seed)
    clean = torch.randint(256, (2, 3, 6, 6)) / 255
    judged = within_budget(clean, clean + cheating * torch.randn_like(clean), norm, epsilon)
    size = (judged - clean).abs().max() if norm == "linf" else lengths(judged - clean).max()
    assert size <= epsilon + 1e-5
    assert -1e-6 <= judged.min() <= judged.max() <= 1 + 1e-6
    torch.testing.assert_close(judged, (judged * 255).round() / 255)


@given(st.integers(1, 255))
def test_the_harness_leaves_the_whole_budget_and_a_specification_survives_storage(levels):
    spec = AttackSpec(name="pgd", epsilon=f"{levels}/255")
    clean = torch.zeros(1, 1, 1, 1)
    assert (255 * within_budget(clean, clean + 1, "linf", spec.epsilon)).round() == levels
    assert AttackSpec.model_validate_json(spec.model_dump_json()) == spec


@pytest.mark.parametrize("form", ["grey", "smooth"])
def test_a_change_keeps_its_form_and_its_budget_and_still_works(form):
    torch.manual_seed(0)
    weights = torch.randn(1, 3, 4, 4)

    def model(x):
        lead = ((F.adaptive_avg_pool2d(x, 4) - 0.5) * weights).sum((1, 2, 3))
        return torch.stack([lead, -lead], 1)

    images = torch.full((2, 3, 16, 16), 0.5)
    attacked = pgd_in_form(Victim(model), images, Goal(torch.zeros(2, dtype=torch.long)), 0.1, 10, form)
    change = attacked - images
    assert change.abs().max() == pytest.approx(0.1, abs=1e-6)
    assert (model(attacked)[:, 0] < -1).all()
    assert torch.equal(change[:, 0], change[:, 1]) == (form == "grey")
    assert (change.diff().abs().max() < 0.101) == (form == "smooth")


@pytest.mark.parametrize(("name", "threat"), [(name, threat) for name in ATTACKS for threat in ATTACKS[name].threats])
def test_every_attack_has_defaults_under_each_of_its_threats(name, threat):
    spec = AttackSpec(name=name, threat=threat)
    assert AttackSpec.model_validate_json(spec.model_dump_json()) == spec
    assert (spec.surrogate is not None, spec.draws is not None) == (threat == "transfer", threat == "adaptive")


@pytest.mark.parametrize("epsilon", [8, "8", 1, 8.0])
def test_an_epsilon_in_levels_is_refused_with_a_hint(epsilon):
    with pytest.raises(ValidationError, match=r"Did you mean '[18]/255'"):
        AttackSpec(name="pgd", epsilon=epsilon)
