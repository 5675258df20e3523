"""Certificates are sound, and detection thresholds keep their rate of false alarms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from linear import SIGMA, Linear, grey, true_radius, write_profile
from scipy import stats

from pixrinse.models.assurance.certificates import Smoother, find_smoother, lower_bound, voting_sample
from pixrinse.models.assurance.detection import suspicion
from pixrinse.models.assurance.sampling import Sampling, Verdict
from pixrinse.models.assurance.thresholds import calibrate, measure_threshold
from pixrinse.models.engines.base import Sample
from pixrinse.models.errors import CallerError
from pixrinse.models.evaluation.plan import Plan
from pixrinse.models.evaluation.records import Certificates, Scores, ShardResult
from pixrinse.models.evaluation.report.summary import Tally
from pixrinse.models.evaluation.spec import EvaluationSpec
from pixrinse.models.evaluation.suite import resolve
from pixrinse.models.profile import Profile


@pytest.fixture
def profile(tmp_path):
    return write_profile(tmp_path)


@given(st.integers(1, 3000), st.floats(0, 1), st.floats(1e-12, 0.5))
def test_the_bound_is_clopper_pearsons_and_errs_low(trials, share, alpha):
    successes = round(share * trials)
    exact = stats.beta.ppf(alpha, successes, trials - successes + 1) if successes else 0
    assert exact - 1e-9 <= lower_bound(successes, trials, alpha) <= exact + 1e-12


@pytest.mark.parametrize(("samples", "alpha"), [(30, 0.1), (200, 0.001)])
def test_whatever_the_true_radius_it_is_overstated_with_a_chance_of_at_most_alpha(samples, alpha):
    """Summed over every possible count of votes. For a linear classifier, a vote is right with chance Phi(r/sigma)."""
    sampling, counts = Sampling(samples=samples, alpha=alpha), np.arange(samples + 1)
    ballots = ((np.arange(sampling.draws) >= sampling.draws - samples + count).astype(int) for count in counts)
    radii = np.array([Smoother("", SIGMA).judge(votes, sampling).radius_l2 for votes in ballots])
    true = np.linspace(0, 1, 1000)[:, None]
    chances = (stats.binom.pmf(counts, samples, stats.norm.cdf(true / SIGMA)) * (radii > true)).sum(1)
    assert 0.9 * alpha < chances.max() <= alpha


@pytest.mark.parametrize("level", [121, 130, 134])
def test_certificates_of_a_linear_classifier_are_sound_and_tight(profile, level):
    engine, smoother = Linear(profile), find_smoother(profile)

    def certify(sampling, seed):
        [votes] = engine.vote(smoother.purifier, [Sample(grey(level), seed * 10**6, draws=sampling.draws)])
        return smoother.judge(votes, sampling)

    thorough = certify(Sampling(samples=5000), 0)
    assert thorough.class_id == (level > 127.5)
    assert 0.8 * true_radius(level) < thorough.radius_l2 <= true_radius(level)
    hasty = [certify(Sampling(samples=50, alpha=0.2), seed).radius_l2 for seed in range(1, 51)]
    assert stats.binomtest(sum(r > true_radius(level) for r in hasty), 50, 0.2, "greater").pvalue > 0.05


def test_the_draws_that_select_the_class_do_not_count_for_it():
    sampling, smoother = Sampling(samples=100), Smoother("", SIGMA)
    selecting = sampling.draws - 100
    assert smoother.judge(np.repeat([1, 2], [selecting, 100]), sampling) == Verdict(class_id=None, radius_l2=0, votes=0)
    assert smoother.judge(np.repeat([1, 2], [selecting + 60, 40]), sampling).class_id is None
    unanimous = smoother.judge(np.ones(sampling.draws, int), sampling)
    assert (unanimous.votes, unanimous.radius_l2) == (100, pytest.approx(SIGMA * stats.norm.ppf(0.001**0.01), 1e-5))


def test_each_ballot_has_fresh_noise():
    seeds = sorted(voting_sample(grey(0), 256).seed for _ in range(100))
    assert min(np.diff(seeds)) > 256


def test_the_purifier_is_the_profiles_certifier_or_else_the_first_of_the_kind(profile):
    assert find_smoother(Profile()) == Smoother("diffusion-certify", 0.2)
    assert find_smoother(profile) == Smoother("diffusion", SIGMA)
    del profile.manifest.purifiers["diffusion"]
    assert find_smoother(profile) == Smoother("strong", 2 * SIGMA)
    del profile.manifest.purifiers["strong"]
    with pytest.raises(CallerError, match="has none"):
        resolve(EvaluationSpec(dataset="", certify=True), profile)


@given(arrays(np.float32, (2, 5), elements=st.floats(-1000, 1000, width=32)))
def test_the_score_is_coarse_and_runs_from_0_to_1(logits):
    score = suspicion(*logits)
    assert score in np.arange(101) / 100
    assert (suspicion(*logits[::-1]), suspicion(logits[0], logits[0] + 3)) == (score, 0)


def test_a_threshold_is_stored_and_holds_on_new_clean_images(profile):
    engine, rng = Linear(profile), np.random.default_rng(0)
    clean = [grey(level) for level in rng.integers(100, 156, 3000)]
    threshold = calibrate(profile, "diffusion", clean[:1500], engine)
    assert Profile(profile.folder).manifest.purifiers["diffusion"].detection_threshold == threshold
    new = [Sample(pixels, 10**6 + seed) for seed, pixels in enumerate(clean[1500:])]
    assert (
        0.015 < (suspicion(engine.classify("none", new), engine.classify("diffusion", new)) > threshold).mean() < 0.045
    )
    with pytest.raises(CallerError, match="33 clean images or more"):
        measure_threshold(engine, "diffusion", clean[:32])


@given(st.integers(1, 60), st.integers(1, 70))
def test_shards_of_any_size_hold_each_image_once(available, batch):
    plan = Plan(EvaluationSpec(dataset="", batch=batch, attacks=[{"name": "pgd"}]), available)
    for step in range(2):
        assert [image for shard in plan.shards_of(step) for image in plan.images(shard)] == list(range(available))
        for image in range(available):
            shard, place = plan.shard_with(step, image)
            assert (plan.step(shard), plan.images(shard)[place]) == (plan.steps[step], image)


def test_certified_accuracy_and_detection_rates_follow_their_definitions(profile):
    """The right class is always 0. The steps are clean, classifier and adaptive."""
    bare, defended = [[0, 0, 0, 1], [1, 1, 0, 1], [0, 0, 0, 1]], [[0, 0, 0, 0], [0, 0, 0, 0], [0, 1, 1, 1]]
    flagged = [[0, 0, 0, 1], [1, 0, 1, 1], [1, 1, 0, 0]]
    verdicts = [Verdict(class_id=c, radius_l2=r, votes=0) for c, r in [(0, 0.25), (0, 0.1), (1, 0.4), (None, 0)]]

    def load(shard):
        scores = {
            "none": Scores(predictions=[[c] for c in bare[shard]], ms=0),
            "diffusion": Scores(predictions=[[c] for c in defended[shard]], ms=0, flagged=flagged[shard]),
        }
        rest = {"linf": [0] * 4, "l2": [0] * 4, "attack_seconds": 0, "exact_gradient": True, "targets": None}
        certificates = None if shard else Certificates(sigma=SIGMA, verdicts=verdicts)
        return ShardResult(engine="e", labels=[0] * 4, scores=scores, certificates=certificates, **rest)

    attacks = [{"name": "pgd"}, {"name": "pgd", "threat": "adaptive"}]
    spec = EvaluationSpec(dataset="", purifiers=["diffusion"], attacks=attacks, certify={"radii": [0.5, 0, 0.25]})
    summary = Tally(Plan(resolve(spec, profile), 4), load).summary(labelled=True)
    assert [(row.flagged, row.detection_rate) for row in summary.results] == [(0.25, None), (0.75, 0.5), (0.5, 1 / 3)]
    assert [(point.radius_l2, point.accuracy) for point in summary.certified.curve] == [
        (0, 0.5),
        (0.25, 0.25),
        (0.5, 0),
    ]
    assert summary.certified.abstained == 0.25
    assert "200 samples can certify no radius over 0.456." in summary.warnings
