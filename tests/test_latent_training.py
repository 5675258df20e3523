"""`pixrinse train diffusion --latent`, and its model in diffusers and in the service."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from diffusers import StableDiffusionImg2ImgPipeline
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from pixrinse.app.cli.commands.train import train
from pixrinse.models.engines import load_engine
from pixrinse.models.engines.base import Sample
from pixrinse.models.errors import ServiceError
from pixrinse.models.loading.pretrained import WEIGHTS
from pixrinse.models.profile import Manifest, Profile
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.sd import StableDiffusion
from pixrinse.models.tensors import to_images
from pixrinse.models.training.latent import LatentRecipe, LatentTrainer
from pixrinse.models.training.purifier import train_purifier
from pixrinse.models.training.session import Run, TrainingSession

from interruptions import interrupted_after
from pictures import save
from services import ADMIN, Deployment, problem

# Upright bars, each in its own place.
PIXELS = np.stack([np.roll(np.repeat([255, 0], [4, 8]), shift) for shift in range(0, 12, 3)]).astype(np.uint8)
PIXELS = np.ascontiguousarray(np.broadcast_to(PIXELS[:, None, :, None], (4, 12, 12, 3)))
IMAGES = to_images(torch.from_numpy(PIXELS))
RECIPE = LatentRecipe(width=8, attacked=0.5, epsilon=0.3)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet", num_classes=2).state_dict(), folder / "own.safetensors")
    np.savez(folder / "bars.npz", images=PIXELS)
    (folder / "labels.txt").write_text("left\nright\n")
    names = {"classifier": "test_resnet", "classifier_weights": "own.safetensors", "labels": "labels.txt"}
    purifiers = {"purifiers": {"none": {"kind": "none"}}, "default_purifier": "none"}
    Manifest(format_version=1, input={"size": 12, "resize": 12}, **names, **purifiers).save(folder)
    return Profile(folder)


def command(base, out, options):
    arguments = ["diffusion", "--data", str(base.folder / "bars.npz"), "--out", str(out), *options.split()]
    return CliRunner().invoke(train, arguments, env={"PIXRINSE_PROFILE": str(base.folder)})


@pytest.fixture(scope="module")
def trained(base, tmp_path_factory):
    out = tmp_path_factory.mktemp("latent")
    options = "--latent --width 8 --epsilon 0.3 --strength 0.1 --no-mirror --rounds 1 --round-size 8 --passes 100"
    result = command(base, out, options)
    assert result.exit_code == 0, result.output
    return Profile(out)


def test_the_model_learns_to_remove_a_perturbation(trained):
    torch.manual_seed(0)
    sd, perturbed = load_purifier(trained, "sd"), (IMAGES + 0.3 * torch.randn_like(IMAGES).sign()).clamp(0, 1)
    purified = sd(perturbed, torch.randn(4, *sd.noise_shape))
    assert (trained.manifest.default_purifier, sd.strength) == ("sd", 0.1)
    assert (purified - IMAGES).square().mean() < 0.6 * (perturbed - IMAGES).square().mean()


def test_diffusers_opens_the_folder_and_agrees(trained):
    pipeline = StableDiffusionImg2ImgPipeline.from_pretrained(trained.folder / "sd")
    generator = torch.Generator().manual_seed(0)
    theirs = pipeline("", IMAGES[:1], 0.2, 5, generator=generator, output_type="pt").images
    sd = StableDiffusion(12, checkpoint=trained.folder / "sd", precision="fp32")
    generator.manual_seed(0)
    noise = torch.stack([torch.randn(1, 4, 3, 3, generator=generator) for _ in range(2)], 1)
    assert (sd(IMAGES[:1], noise) - theirs).abs().max() < 2e-4
    assert len({path.stat().st_mode for path in (trained.folder / "sd").glob("*/*")}) == 1


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_the_given_share_is_attacked_within_epsilon(base, share):
    sizes = (LatentTrainer(base, replace(RECIPE, attacked=share), Run())._attack(IMAGES) - IMAGES).abs().amax((1, 2, 3))
    assert sizes.count_nonzero() == 4 * share
    assert torch.allclose(sizes[sizes > 0], torch.tensor(0.3))


def test_an_interrupted_run_resumes_to_the_same_model(base, tmp_path):
    def run(name):
        trainer = LatentTrainer(base, RECIPE, Run(rounds=2, round_size=4, passes=1))
        train_purifier(base, trainer, TrainingSession(base.folder / "bars.npz", tmp_path / name, epsilon=None))
        folder = tmp_path / name / "sd"
        weights = [load_file(folder / part / WEIGHTS) for part in ("vae", "unet")]
        return weights, json.loads((folder / "vae/config.json").read_text())["scaling_factor"]

    with interrupted_after(1):
        run("broken")
    torch.testing.assert_close(run("broken"), run("whole"))


@pytest.mark.parametrize(
    ("options", "message"),
    [("--latent --sigma 0.2", "goes with"), ("--strength 0.2", "goes with"), ("--latent --width 12", "multiple of 8")],
)
def test_options_that_do_not_fit_are_refused(base, tmp_path, options, message):
    result = command(base, tmp_path, options)
    assert result.exit_code != 0
    assert message in result.output + str(result.exception)


def test_it_is_served_at_the_strength_asked_for(trained, tmp_path):
    with Deployment(tmp_path, profile=trained.folder, engine="torch") as deployment:
        http = deployment.client(deployment.start("serve"))

        def post(path):
            return http.post(path, content=save(PIXELS[0]), headers=ADMIN)

        assert post("/classify").json()["purifier"] == "sd"
        assert post("/purify").content == post("/purify?strength=0.1").content != post("/purify?strength=0.9").content
        assert "at most 1" in problem(post("/classify?strength=2"), 422, "bad_strength")


def test_a_black_image_is_never_classified(trained, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "profile")
    vae = f"sd/vae/{WEIGHTS}"
    save_file(load_file(trained.folder / vae) | {"decoder.conv_out.bias": torch.full([3], -99.0)}, folder / vae)
    engine = load_engine(Profile(folder), tmp_path, "torch")
    with pytest.raises(ServiceError, match="black image"):
        engine.classify("sd", [Sample(PIXELS[0], seed=0)])
