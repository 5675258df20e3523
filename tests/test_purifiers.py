"""The contract that every purifier in the default profile keeps, and the baselines beside their references."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import median_filter
from skimage.restoration import denoise_tv_chambolle

from pixrinse.models.images import decode
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import KINDS, load_purifier
from pixrinse.models.purifiers.pix2pix import Pix2Pix
from pixrinse.models.tensors import to_images, to_pixels

from pictures import difference, save
from services import ADMIN, CAT, COFFEE, ESPRESSO

PROFILE = Profile()
NAMES = [name for name, spec in PROFILE.manifest.purifiers.items() if not spec.on_demand]
CLEAN = np.stack([decode(file, PROFILE.manifest.input) for file in (CAT, COFFEE)])
NOISY = (CLEAN + np.random.default_rng(0).choice([-12, 12], CLEAN.shape)).clip(0, 255).astype(np.uint8)


def noise_for(purifier, seed=0):
    return torch.randn(2, *purifier.noise_shape, generator=torch.Generator().manual_seed(seed))


def purified(name, pixels):
    purifier = load_purifier(PROFILE, name)
    return to_pixels(purifier(to_images(torch.from_numpy(pixels)), noise_for(purifier)))


def test_the_built_in_profiles_offer_every_kind():
    specs = [*PROFILE.manifest.purifiers.values(), *Profile("digits").manifest.purifiers.values()]
    assert {spec.kind for spec in specs} == KINDS.keys()


@pytest.mark.parametrize("size", [64, 112, 224, 256])
def test_resizing_makes_no_change_larger(size):
    resize = KINDS["resize"](224, size=size)
    clean, noisy = (resize(to_images(torch.from_numpy(pixels)), noise_for(resize)) for pixels in (CLEAN, NOISY))
    assert clean.shape[-1] == size
    assert 0 < (noisy - clean).abs().max() <= 12 / 255 + 1e-6


@pytest.mark.parametrize("name", NAMES)
def test_a_purifier_is_a_differentiable_function_of_one_image_and_its_noise(name):
    purifier = load_purifier(PROFILE, name)
    images, noise = to_images(torch.from_numpy(NOISY)).requires_grad_(), noise_for(purifier)
    outputs = purifier(images, noise)
    assert outputs.shape == (2, 3, purifier.size, purifier.size)
    assert 0 <= outputs.min() <= outputs.max() <= 1
    assert (purifier(images[1:], noise[1:]) - outputs[1:]).abs().mean() < 1e-4
    assert torch.equal(purifier(images, noise_for(purifier, 1)), outputs) != purifier.random
    [gradient] = torch.autograd.grad(outputs.square().sum(), images)
    assert gradient.isfinite().all()
    assert (gradient != 0).float().mean() > 0.3


@pytest.mark.parametrize("name", [name for name in NAMES if name != "none"])
def test_a_purifier_shrinks_a_perturbation(name):
    assert difference(purified(name, NOISY), purified(name, CLEAN)) < 0.7 * difference(NOISY, CLEAN)


@pytest.mark.parametrize("name", NAMES)
def test_every_purifier_is_served(embedded, name):
    answer = embedded.http.post(f"/classify?purifier={name}", content=COFFEE, headers=ADMIN).json()
    assert answer["purifier"] == name
    assert ESPRESSO in [row["class_id"] for row in answer["top_k"]]
    image = Image.open(
        io.BytesIO(embedded.http.post(f"/purify?purifier={name}", content=COFFEE, headers=ADMIN).content)
    )
    # Diffusion has to rebuild the image from heavy noise, so it may stray further.
    limit = 20 if PROFILE.manifest.purifiers[name].kind == "diffusion" else 10
    upright = Image.fromarray(CLEAN[1]).resize(image.size)
    assert difference(image, upright) < limit < difference(image, upright.transpose(Image.Transpose.FLIP_LEFT_RIGHT))


def test_no_image_lowers_the_noise():
    purifier = Pix2Pix(224, size=224, luma_noise=0.1, chroma_noise=0.1, mirror=False, width=0, wiener=False)

    def added(pixels):
        images = to_images(torch.from_numpy(pixels))
        return (purifier(images, noise_for(purifier)) - images).std().item()

    flat, signs = np.full_like(CLEAN, 128), np.random.default_rng(0).choice([-4, 4], CLEAN.shape)
    coloured, grey = ((flat + change).astype(np.uint8) for change in (signs, signs[..., :1]))
    assert [added(flat), added(grey), added(coloured)] == pytest.approx([0.1] * 3, rel=0.02)


def test_jpeg_matches_libjpeg():
    theirs = Image.open(io.BytesIO(save(NOISY[0], "JPEG", quality=50)))
    assert difference(purified("jpeg", NOISY)[0], theirs) < 1.2 < 8 < difference(NOISY[0], theirs)


def test_total_variation_matches_scikit_image():
    theirs = denoise_tv_chambolle(NOISY[0] / 255, weight=0.1, eps=0, max_num_iter=21, channel_axis=-1)
    assert difference(purified("tv", NOISY)[0], theirs * 255) < 0.3


def test_squeezing_matches_scipy():
    theirs = median_filter((NOISY[0] / 255 * 31).round() / 31 * 255, (3, 3, 1), mode="mirror")
    assert difference(purified("squeeze", NOISY)[0], theirs.round()) == 0
