"""The choice between a purifier's two looks, in the module, the engines and the attacks."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from pixrinse.models.defence import Defence
from pixrinse.models.engines.base import Engine, Sample
from pixrinse.models.engines.eager import traits_of
from pixrinse.models.engines.noise import draw_noise
from pixrinse.models.init.purifiers import for_one_size, purifiers_for
from pixrinse.models.looks import first_look_of, is_unsure
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers.pix2pix import Pix2Pix
from pixrinse.models.tensors import to_images
from pixrinse.models.training.recipes import pix2pix_recipe

SETTINGS = {"size": 24, "luma_noise": 0.05, "chroma_noise": 0.05, "mirror": True, "width": 0}
LEVELS = [20, 126, 235, 130]  # The second and the fourth are close calls.
PIXELS = np.stack([np.full((16, 16, 3), level, np.uint8) for level in LEVELS])


class Brightness(nn.Module):
    """Dark or light. It notes the number and the size of the images that it is shown."""

    def __init__(self):
        super().__init__()
        self.shown = []

    def forward(self, images):
        self.shown.append((len(images), images.shape[-1]))
        lead = 20 * (images.mean((1, 2, 3)) - 0.5)
        return torch.stack([-lead, lead], 1)


class ModuleEngine(Engine):
    def __init__(self, defence):
        self.classifier = defence.classifier
        self.looks = dict(zip([first_look_of("both"), "both"], defence.purifier.looks(), strict=True))

    def traits(self, purifier):
        return traits_of(self.looks[purifier])

    def _purify(self, purifier, pixels, noise, strength):
        return self.looks[purifier](to_images(torch.tensor(pixels)), torch.tensor(noise)).numpy()

    def _classify(self, purifier, images):
        return self.classifier(torch.tensor(images)).numpy()


@pytest.fixture
def defence():
    return Defence(Pix2Pix(16, **SETTINGS, first_look={"size": 8, "margin": 3}), Brightness())


@pytest.fixture
def inputs(defence):
    noise = np.stack([draw_noise(seed, defence.purifier.noise_shape) for seed in range(len(LEVELS))])
    return to_images(torch.tensor(PIXELS)), torch.tensor(noise)


@given(st.lists(st.integers(-20, 20), min_size=2, max_size=6), st.sampled_from([0.5, 3, 10]))
def test_a_look_is_unsure_when_its_top_two_logits_are_close(row, margin):
    runner_up, top = sorted(row)[-2:]
    assert is_unsure(np, np.array([row], float), margin).tolist() == [top - runner_up < margin]
    assert is_unsure(torch, torch.tensor([row]).float(), margin).tolist() == [top - runner_up < margin]


def test_only_close_calls_get_the_full_look(defence, inputs):
    defence(*inputs)
    assert defence.classifier.shown == [(4, 8), (2, 24)]


def test_an_engine_and_a_traced_graph_give_the_modules_logits(defence, inputs):
    images, noise = inputs
    expected = defence(images, noise)
    served = ModuleEngine(defence).classify("both", [Sample(pixels, seed) for seed, pixels in enumerate(PIXELS)])
    np.testing.assert_allclose(served, expected, atol=1e-5)
    traced = torch.export.export(defence, (torch.zeros_like(images), noise)).module()  # None of those is a close call.
    torch.testing.assert_close(traced(images, noise), expected)


def test_gradients_reach_every_image_whichever_look_answers(defence, inputs):
    images, noise = inputs
    [gradient] = torch.autograd.grad(defence(images.requires_grad_(), noise)[:, 1].sum(), images)
    assert gradient.sum((1, 2, 3)).tolist() == pytest.approx([20] * 4, rel=0.05)


def test_a_first_look_may_not_be_the_larger():
    with pytest.raises(ValueError, match="at most size"):
        Pix2Pix(16, **SETTINGS, first_look={"size": 32, "margin": 3})


@pytest.mark.parametrize("mirror", [False, True])
def test_a_zoomed_look_shows_its_target_and_moves_the_middle_off_its_patch(mirror):
    look = Pix2Pix(224, size=224, zoom=1.14, luma_noise=0, chroma_noise=0, mirror=mirror, width=0, wiener=False)
    image = torch.full((1, 3, 224, 224), 0.25)
    image[..., 110:114, 110:114] = 0.75
    shown = look(image, look.fresh_noise(image))
    torch.testing.assert_close(shown, look.target(image), atol=1e-4, rtol=0)
    bright = (shown[0, 0] > 0.5).nonzero().float().mean(0)
    assert (bright - 111.5).abs().tolist() == pytest.approx([8, 8], abs=1)


@pytest.mark.parametrize(("size", "is_cropped"), [(32, False), (224, True), (299, True)])
def test_init_and_training_give_a_classifier_of_one_size_the_same_look(size, is_cropped):
    made = for_one_size(purifiers_for(Profile(), size, True, False)["pix2pix"], size).settings
    trained = pix2pix_recipe("default", True, one_size=size).settings(size)["pix2pix"]
    for settings in (made, trained):
        assert "first_look" not in settings
        assert ("zoom" in settings) == is_cropped
    assert made["size"] == trained["size"]
