"""Tiny classifiers of each kind, with random weights, saved as their libraries save them."""

import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

from pixrinse.models.images import decode
from pixrinse.models.init.create import InitOptions, create_profile
from pixrinse.models.init.preprocessing import Overrides
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.tensors import to_images

from pictures import save
from services import ROOT

NORMALISE = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
IMAGES = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(1))

NETWORK = '''
import torch
from torch import nn

from {package}.layers import block


class Net(nn.Module):
    """It takes one size, and `view` needs the usual memory layout."""

    def __init__(self, num_classes=10):
        super().__init__()
        self.features = nn.Sequential(block({channels}, 4), block(4, 8))
        self.head = nn.Linear(8 * 8 * 8, num_classes)

    def forward(self, x):
        return self.head(self.features(x).view(len(x), -1))
'''
LAYERS = """
from torch import nn

def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())
"""


def photos():
    """Real photos of three shapes, one of them upright."""
    cat, coffee, rocket = (Image.open(ROOT / f"models/samples/{name}.jpg") for name in ("cat", "coffee", "rocket"))
    return [cat.convert("RGB"), coffee.crop((0, 0, 400, 400)), rocket.transpose(Image.Transpose.ROTATE_90)]


def settled(network, size=64, channels=3):
    """Gives batch norms the statistics of photos, without which a random network ignores its input."""
    images = to_images(torch.from_numpy(np.stack([np.array(photo.resize((size, size))) for photo in photos()])))
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        network.train()(4 * images[:, :channels] - 2)
    return network.eval()


def small_network(*last):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()]
    return settled(nn.Sequential(*layers, nn.Linear(32, 5), *last))


def write_package(folder, name, channels=3):
    """A user's own code, in two modules. Gives the architecture's name."""
    (folder / name).mkdir()
    (folder / name / "__init__.py").write_text("")
    (folder / name / "layers.py").write_text(LAYERS)
    (folder / name / "net.py").write_text(NETWORK.format(package=name, channels=channels))
    return f"{name}.net:Net"


def save_onnx(network, path, shape=(1, 3, 64, 64), any_batch=False, dtype=torch.float32):
    axes = {"image": {0: "batch"}} if any_batch else None
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(shape, dtype=dtype),)
        torch.onnx.export(network.eval(), example, path, input_names=["image"], dynamic_axes=axes, dynamo=False)
    return path


def init(source, out, overrides=None, **options):
    """The profile, and what was printed."""
    lines = []
    request = InitOptions(str(source), overrides=Overrides(**overrides or {}), **options)
    profile = create_profile(request, Path(out), lambda topic, line: lines.append(f"{topic} {line}"))
    return profile, "\n".join(lines)


def served_images(profile):
    pixels = [decode(save(np.array(photo)), profile.manifest.input) for photo in photos()]
    return to_images(torch.from_numpy(np.stack(pixels)))


@torch.no_grad()
def assert_matches(profile, pipeline, share=0.02):
    """`pipeline` takes a PIL photo to a row of logits. The error is a `share` of how much the photos' logits differ.

    It is not zero, as resampling may round a pixel the other way, and takes a shortcut for a large reduction.
    """
    expected = torch.cat([pipeline(photo) for photo in photos()])
    error = load_classifier(profile)(served_images(profile)) - expected
    assert error.abs().mean() < share * (expected - expected.mean(0)).abs().mean()
