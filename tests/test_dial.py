"""The mixture of a hardened and a standard classifier, in the module, the engines and the attacks."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from linear import write_profile

from pixrinse.models.assurance.certificates import find_smoother
from pixrinse.models.attacks.victim import Goal, Victim
from pixrinse.models.defence import Defence, Mixture, load_defence
from pixrinse.models.dial import mix
from pixrinse.models.engines import load_engine
from pixrinse.models.engines.base import Sample
from pixrinse.models.errors import CallerError
from pixrinse.models.evaluation.attacker import Attacker
from pixrinse.models.evaluation.spec import AttackSpec
from pixrinse.models.export import export_defence
from pixrinse.models.images import decode
from pixrinse.models.loading.onnx_runtime import open_session
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.tensors import to_images

from services import ROOT

LOGITS = arrays(np.float32, (4, 5), elements=st.floats(-50, 50, width=32))
DIAL = 2


@given(LOGITS, LOGITS, st.floats(0, 10))
def test_no_standard_answer_overturns_a_lead_of_the_dial(hardened, standard, dial):
    second, first = np.sort(hardened)[:, -2:].T
    leads = first - second > dial + 1e-4
    assert np.array_equal(mix(np, hardened, standard, dial).argmax(1)[leads], hardened.argmax(1)[leads])


def channel_classifier(channel, scale):
    """Says whether one channel of a pixel is over one half."""
    return lambda images: scale * (images[:, channel, 0, :1] - 0.5) * torch.tensor([-0.5, 0.5])


@pytest.fixture
def mixture():
    return Mixture(Purifier(1), channel_classifier(0, 10), channel_classifier(1, 1000), dial=DIAL)


def test_the_standard_classifier_decides_only_close_calls(mixture):
    images = torch.tensor([[0.9, 0, 0], [0.6, 0, 0], [0.6, 1, 0]]).view(3, 3, 1, 1)
    assert mixture(images).argmax(1).tolist() == [1, 0, 1]


def test_attacks_get_the_same_logits_and_a_gradient_from_both_classifiers(mixture):
    images, goal = torch.tensor([0.9, 0.51, 0]).view(1, 3, 1, 1), Goal(torch.tensor([1]))
    both, hardened = mixture.branches()
    assert torch.equal(both(images), mixture(images))
    reached = [(Victim(m).gradients(images, goal.loss)[0].flatten() < 0).tolist() for m in (both, hardened, mixture)]
    assert reached == [[True, True, False], [True, False, False], [True, False, False]]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = shutil.copytree(Profile("digits").folder, tmp_path_factory.mktemp("mixed") / "profile")
    manifest = json.loads((folder / "profile.json").read_text())
    manifest["purifiers"]["hardened"]["dial"] = DIAL
    (folder / "profile.json").write_text(json.dumps(manifest))
    return Profile(folder)


@pytest.fixture(scope="module")
def blends(mixed):
    """From a 3 to a 7, a row at a time, so that some are close calls."""
    files = [ROOT / f"app/console/samples/{name}.png" for name in ("three", "seven")]
    three, seven = (decode(file.read_bytes(), mixed.manifest.input) for file in files)
    return np.stack([np.concatenate([seven[:row], three[row:]]) for row in range(len(three))])


@pytest.mark.parametrize("runtime", ["torch", "openvino", "onnx"])
def test_every_runtime_mixes_as_the_module_does(mixed, blends, runtime, tmp_path):
    images, defence = to_images(torch.from_numpy(blends)), load_defence(mixed)
    expected = defence(images)
    changed = (expected != Defence.forward(defence, images)).any(1)
    assert changed.any() and not changed.all()
    if runtime == "onnx":
        export_defence(mixed, tmp_path / "mixed.onnx")
        [logits] = open_session(str(tmp_path / "mixed.onnx")).run(["logits"], {"pixels": blends})
    else:
        logits = load_engine(mixed, tmp_path, runtime).classify("hardened", [Sample(pixels, 0) for pixels in blends])
    np.testing.assert_allclose(logits, expected, atol=1e-3)


def test_an_adaptive_evaluation_attacks_the_mixture(mixed, blends):
    images, spec = to_images(torch.from_numpy(blends)), AttackSpec(name="autoattack", threat="adaptive")
    both, _ = Attacker(mixed).branches(spec, "hardened", lambda: None)
    torch.testing.assert_close(both.logits(images), load_defence(mixed)(images), atol=1e-3, rtol=0)


def test_a_mixture_gives_no_certificate(tmp_path):
    profile = write_profile(tmp_path)
    profile.manifest.purifiers["strong"] = profile.manifest.purifiers["strong"].model_copy(update={"dial": 1})
    assert find_smoother(profile).purifier == "diffusion"
    with pytest.raises(CallerError, match="no dial"):
        find_smoother(profile, "strong")
