"""The peer of an evaluation: the same attacks and scores on the same defence, with foolbox in fp32."""

import argparse
from pathlib import Path

import foolbox
import numpy as np
import torch

from pixrinse.models.defence import load_defence
from pixrinse.models.images import decode
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.tensors import best_device, to_images
from pixrinse.workers.runtime.settings import read_settings

VOTES, DRAWS = 5, 4
ATTACKS = [
    "pgd,epsilon=4/255,steps=10",
    "fgsm,epsilon=8/255",
    f"pgd,threat=adaptive,epsilon=4/255,steps=4,draws={DRAWS}",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--batch", type=int, required=True)
    options = parser.parse_args()
    profile, device = read_settings().load_profile(), best_device()
    stock, defence = (
        foolbox.PyTorchModel(load(profile).eval(), (0, 1), device) for load in (load_classifier, load_defence)
    )
    averaged = foolbox.models.ExpectationOverTransformationWrapper(defence, DRAWS)
    attacks = {
        "clean": lambda images, _: images,
        "pgd": lambda *batch: foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=10).run(stock, *batch, epsilon=4 / 255),
        "fgsm": lambda *batch: foolbox.attacks.FGSM().run(stock, *batch, epsilon=8 / 255),
        "adaptive": lambda *batch: foolbox.attacks.LinfPGD(rel_stepsize=0.625, steps=4).run(
            averaged, *batch, epsilon=4 / 255
        ),
    }
    pixels = np.stack([decode(path.read_bytes(), profile.manifest.input) for path in options.photos.iterdir()])
    batches = [(x, stock(x).argmax(1)) for x in to_images(torch.from_numpy(pixels).to(device)).split(options.batch)]
    for name, attack in attacks.items():
        attacked = [((attack(images, labels) * 255).round() / 255, labels) for images, labels in batches]
        for model, votes in [(stock, 1), (defence, VOTES)]:
            print(name, np.mean([foolbox.accuracy(model, *batch) for batch in attacked * votes]))


if __name__ == "__main__":
    main()
