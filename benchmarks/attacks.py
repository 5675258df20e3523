"""Measures PGD on ResNet-50 beside foolbox's, at equal settings, in one run."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import foolbox
import numpy as np
import torch
from torch import Tensor

from pixrinse.models.attacks.victim import Goal
from pixrinse.models.classifier import Classifier
from pixrinse.models.evaluation.attacker import Attacker, run_attack
from pixrinse.models.evaluation.plan import SHARD_IMAGES
from pixrinse.models.evaluation.spec import AttackSpec
from pixrinse.models.images import decode
from pixrinse.models.profile import Profile
from pixrinse.models.tensors import to_images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs; the first 24 are used")
    paths = sorted(parser.parse_args().photos.glob("*.jpg"))[:24]
    profile, spec = Profile(), AttackSpec(name="pgd", epsilon=4 / 255, steps=10)
    attacker = Attacker(profile)
    pixels = np.stack([decode(path.read_bytes(), profile.manifest.input) for path in paths])
    images = to_images(torch.from_numpy(pixels)).to(attacker.device)
    classifier = Classifier(profile.manifest.classifier).to(attacker.device)
    labels = classifier(images).argmax(1)

    def measure(name: str, attack: Callable[[Tensor, Tensor], Tensor], batch: int) -> float:
        attack(images[:batch], labels[:batch])
        started = time.perf_counter()
        attacked = torch.cat(
            [attack(*pair) for pair in zip(images.split(batch), labels.split(batch), strict=True)]
        ).cpu()
        seconds = (time.perf_counter() - started) / len(images)
        fooled = int((classifier(attacked.to(attacker.device)).argmax(1) != labels).sum())
        print(f"| {name}, batch {batch} | {seconds:.2f} | {fooled} of {len(images)} |", flush=True)
        return seconds

    model, peer = foolbox.PyTorchModel(classifier, (0, 1)), foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=10)
    victim = attacker.victim(spec, "none", lambda: None)
    print("| PGD | Seconds an image | Fooled |\n|---|---|---|")
    theirs = min(measure("foolbox", lambda x, y: peer.run(model, x, y, epsilon=spec.epsilon), n) for n in (2, 8))
    ours = measure("pixrinse", lambda x, y: run_attack(spec, victim, x, Goal(y)), SHARD_IMAGES)
    print(f"\n{theirs / ours:.2f} times as fast as foolbox's best")


if __name__ == "__main__":
    main()
