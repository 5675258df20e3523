"""The torch modules, and the engines made from them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pixrinse.models.attacks.pgd import pgd
from pixrinse.models.attacks.victim import Goal, Victim
from pixrinse.models.defence import Defence, load_defence
from pixrinse.models.engines import load_engine
from pixrinse.models.engines.base import Sample
from pixrinse.models.engines.eager import EagerEngine
from pixrinse.models.engines.noise import draw_noise, noise_seed
from pixrinse.models.engines.openvino.equalise import equalise
from pixrinse.models.errors import ServiceError
from pixrinse.models.evaluation.attacker import Attacker
from pixrinse.models.evaluation.spec import AttackSpec
from pixrinse.models.images import decode
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.networks.wiener import OPPONENT, WienerFilter
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.pix2pix import Pix2Pix
from pixrinse.models.system.hardware import cpu_features
from pixrinse.models.tensors import best_device, gradient_dtype, to_images, to_pixels

from pictures import save
from services import ADMIN, CAT, COFFEE


@pytest.fixture(scope="module")
def samples(profile):
    return [Sample(decode(file, profile.manifest.input), seed) for seed, file in enumerate([CAT, COFFEE])]


def images_of(samples):
    return to_images(torch.from_numpy(np.stack([sample.pixels for sample in samples])))


@pytest.fixture(scope="module")
def expected(profile, samples):
    defence = load_defence(profile)
    noise = np.stack([draw_noise(sample.seed, defence.purifier.noise_shape) for sample in samples])
    return defence(images_of(samples), torch.from_numpy(noise)).numpy()


@given(st.integers(2, 24))
def test_the_wiener_filter_equals_its_fft_form(size):
    wiener = WienerFilter(torch.eye(size), torch.eye(size), torch.tensor([0.05, 0.1, 0.2]))
    images = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(size))
    spectrum = torch.fft.fft2(torch.einsum("oc,nchw->nohw", OPPONENT, images))
    gain = 1 / (1 + wiener.sigma**2 * wiener.inverse_power)
    filtered = torch.einsum("oc,nohw->nchw", OPPONENT, torch.fft.ifft2(spectrum * gain).real)
    torch.testing.assert_close(wiener(images, torch.zeros_like(images)), filtered)


@pytest.mark.parametrize(("size", "mirror"), [(176, True), (256, False)])
def test_the_filters_resampling_matches_the_training_target(samples, size, mirror):
    purifier = Pix2Pix(224, size=size, luma_noise=0, chroma_noise=0, mirror=mirror, width=0, wiener=False)
    images = images_of(samples)
    torch.testing.assert_close(purifier(images, torch.ones(1)), purifier.target(images), atol=1e-4, rtol=0)


def test_the_purifier_has_exact_gradients(profile, samples):
    purifier = load_defence(profile).purifier.double()
    images, noise = images_of(samples).double().requires_grad_(), torch.zeros(1).double()
    weights = torch.randn(purifier.noise_shape, generator=torch.Generator().manual_seed(0))

    def score(x):
        return (purifier(x, noise) * weights).sum()

    [gradient] = torch.autograd.grad(score(images), images)
    step = 1e-5 * gradient.sign()
    assert (score(images + step) - score(images)).item() == pytest.approx((gradient * step).sum().item(), rel=0.05)


def test_the_seed_depends_on_every_pixel_and_on_the_secret(samples):
    pixels, nudged = samples[0].pixels, samples[0].pixels.copy()
    nudged[-1, -1, -1] ^= 1
    assert (
        len({noise_seed(pixels, "a"), noise_seed(pixels.copy(), "a"), noise_seed(pixels, "b"), noise_seed(nudged, "a")})
        == 3
    )


def test_folding_and_equalising_leave_the_function_unchanged(profile, samples):
    classifier, images = load_classifier(profile), images_of(samples)
    before = classifier(images)
    stem = classifier.accelerate(torch.device("cpu"), torch.float32).network.conv1.weight.clone()
    equalise(classifier, images)
    assert not torch.allclose(classifier.network.conv1.weight, stem)
    torch.testing.assert_close(classifier(images), before, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("engine", "precision", "tolerance"),
    [("torch", "auto", 0.01), ("openvino", "fp32", 0.01), ("openvino", "bf16", 0.2), ("openvino", "auto", 0.5)],
)
def test_each_engine_agrees_with_the_module(profile, engines, samples, expected, engine, precision, tolerance):
    if precision == "bf16" and "bf16" not in cpu_features():
        pytest.skip("This processor has no bf16.")
    logits = load_engine(profile, engines, engine, precision).classify("pix2pix", samples)
    assert np.abs(logits - expected).mean() < tolerance
    assert (logits.argmax(1) == expected.argmax(1)).all()


def test_the_device_is_chosen_automatically(embedded):
    [engine] = embedded.http.get("/admin/status", headers=ADMIN).json()["workers"].values()
    assert engine == "torch fp16 cuda" if torch.cuda.is_available() else engine.startswith("openvino")


def test_a_real_purifier_that_yields_nan_is_an_error(profile, samples):
    engine = EagerEngine(profile)
    engine.purifiers["pix2pix"].module.generator.head.bias.fill_(float("nan"))
    with pytest.raises(ServiceError, match="NaN"):
        engine.classify("pix2pix", samples)


@pytest.mark.slow
def test_the_served_defence_survives_an_attack_that_ruins_the_classifier(embedded, profile, photos):
    paths, labels = zip(*photos[:24], strict=True)
    device = best_device()
    clean = images_of([Sample(decode(path.read_bytes(), profile.manifest.input), 0) for path in paths]).to(device)
    torch.manual_seed(0)
    victim = Victim(load_classifier(profile).accelerate(device, gradient_dtype(device)))
    attacked = pgd(victim, clean, Goal(torch.tensor(labels).to(device)), 4 / 255, 10)

    def correct(images, query):
        files = [("file", save(pixels)) for pixels in to_pixels(images)]
        results = embedded.http.post(f"/classify/batch?{query}", files=files, headers=ADMIN).json()["results"]
        return sum(result["class_id"] == label for result, label in zip(results, labels, strict=True))

    assert correct(attacked, "purifier=none") <= 1
    assert min(correct(clean, "seed=0"), correct(attacked, "seed=0")) >= 19


@pytest.mark.parametrize(
    ("options", "purifier", "classifier"),
    [({}, "none", "none"), ({"adapted": True}, "none", "pix2pix"), ({"threat": "adaptive"}, "pix2pix", "pix2pix")],
)
def test_each_threat_sees_the_model_that_it_should(profile, samples, options, purifier, classifier):
    attacker = Attacker(profile)
    victim = attacker.victim(AttackSpec(name="deepfool", **options), purifier, lambda: None)
    defence = Defence(load_purifier(profile, purifier), load_classifier(profile, classifier)).to(attacker.device)
    outputs = []
    for model in (victim.model, defence):
        torch.manual_seed(0)
        outputs.append(model(images_of(samples).to(attacker.device)))
    torch.testing.assert_close(*outputs, atol=0.02, rtol=0)
    assert len(attacker.branches(AttackSpec(name="pgd", **options), purifier, None)) == (
        3 if purifier == "pix2pix" else 1
    )
    assert victim.draws == (20 if purifier == "pix2pix" else 1)


@pytest.mark.skipif(torch.cuda.is_available(), reason="A GPU's memory is not on the heap.")
def test_an_attack_gives_memory_back_only_when_its_images_change_size(profile, monkeypatch):
    trims = []
    monkeypatch.setattr("pixrinse.models.evaluation.attacker.trim_heap", lambda: trims.append(side))
    victim = Attacker(profile).victim(AttackSpec(name="aware"), "none", lambda: None)
    for side in (32, 32, 40, 40, 32):
        victim.logits(torch.zeros(1, 3, side, side))
    assert trims == [32, 40, 32]
