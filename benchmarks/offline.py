"""Evaluations, certificates, `sd` and training, each beside plain fp32 torch."""

import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice, pairwise
from unittest.mock import patch

import numpy as np
import torch
from bench import HERE, PIXRINSE, Bench, Row, output_of, seconds_of
from foolbox_peer import ATTACKS, VOTES
from servers import load, serving
from torch import Tensor
from torch.nn import functional as F

from pixrinse.models.assurance.certificates import find_smoother
from pixrinse.models.assurance.sampling import Sampling
from pixrinse.models.defence import Defence, load_defence
from pixrinse.models.hardening.adversarial import AdversarialTraining, Recipe
from pixrinse.models.hardening.harden import CPU_SIZE
from pixrinse.models.hardening.standard import MODEL
from pixrinse.models.images import decode
from pixrinse.models.loading.architectures import create_network
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.purifiers.resize import Resize
from pixrinse.models.tensors import best_device, to_images
from pixrinse.models.training.loop import TrainingTask, take_step
from pixrinse.models.training.recipes import pix2pix_recipe
from pixrinse.models.training.session import Run
from pixrinse.models.training.supervised import Examples
from pixrinse.models.training.trainer import Trainer


def evaluation(bench: Bench) -> Iterator[Row]:
    """Each side is a process of its own, timed from its start to its end."""
    folder, stock = bench.folder(count := bench.count(24)), load_classifier(bench.profile).to(best_device())
    batch = _quickest_batch(bench, lambda images: stock(images.requires_grad_()).sum().backward())
    options = [*(f"--attack={attack}" for attack in ATTACKS), f"--votes={VOTES}", f"--out={bench.scratch / 'report'}"]
    ours = seconds_of(output_of, [PIXRINSE, "evaluate", folder, *options])
    theirs = seconds_of(output_of, [sys.executable, HERE / "foolbox_peer.py", folder, f"--batch={batch}"])
    yield Row(f"An evaluation of {count} images", f"A foolbox script, batch {batch}", ours, theirs, "s", "3x")


def certify(bench: Bench) -> Iterator[Row]:
    sampling = Sampling(samples=bench.count(100))
    with serving([PIXRINSE, "serve"]) as (url, _):
        load(f"{url}/certify?samples=1", bench.jpegs, 1)
        ours = load(f"{url}/certify?samples={sampling.samples}", bench.jpegs, 1, calls=bench.count(3)).median_ms / 1000
    defence = load_defence(bench.profile, find_smoother(bench.profile).purifier).to(best_device())
    batch = _quickest_batch(bench, defence)
    copies = _images(bench, 1).expand(sampling.draws, -1, -1, -1).split(batch)
    theirs = seconds_of(lambda: torch.cat([defence(images).argmax(1) for images in copies]).cpu())
    yield Row(f"`/certify`, {sampling.samples} samples", f"An fp32 torch loop, batch {batch}", ours, theirs, "s", "6x")


def sd(bench: Bench) -> Iterator[Row]:
    size = 8 * bench.count(32, 8)
    print("\n" + (table := output_of([sys.executable, HERE / "stable_diffusion.py", f"--size={size}", "--repeats=2"])))
    (_, ours), *peers = re.findall(r"^\| (.+?) \| ([\d.]+) \|", table, re.MULTILINE)
    for peer, theirs in peers:
        yield Row(f"`sd`, {size} pixels, random weights", peer, float(ours), float(theirs), "s", "2x")


def training(bench: Bench) -> Iterator[Row]:
    """Steps of the default recipe that go through the classifier, as most do."""
    run = Run(rounds=1, round_size=bench.count(8, 2), passes=bench.count(7, 3))
    pixels = (_images(bench, run.round_size) * 255).round().byte().permute(0, 2, 3, 1)

    def step() -> float:
        return _step_seconds(Trainer(bench.profile, pix2pix_recipe("default", mirror=True), run).task(lambda _: pixels))

    ours = step()
    with ExitStack() as plain:  # The same loop, with its number type and its folded batch norms taken away.
        plain.enter_context(patch("pixrinse.models.training.trainer.gradient_dtype", return_value=torch.float32))
        plain.enter_context(patch("pixrinse.models.training.student.fold_batch_norms"))
        yield Row(f"A training step, batch {run.round_size}", "The same in eager fp32", ours, step(), "s", "2.5x")


def hardening(bench: Bench) -> Iterator[Row]:
    """Steps of `pixrinse harden` on photos, beside the same attack and network in a plain loop."""
    count, steps, device = bench.count(32, 2), bench.count(4, 2), best_device()
    images, labels = _images(bench, count), torch.arange(count, device=device) % 10
    epsilon, resize = 4 / 255, Resize(images.shape[-1], size=CPU_SIZE)

    classifier = Classifier(create_network(MODEL, 10)).to(device)
    examples = Examples(count, lambda rows: (images[rows], labels[rows]), mirror=True)
    training = AdversarialTraining(Defence(resize, classifier), examples, examples, Recipe(epsilon, 1, count, 1e-3))
    ours = _step_seconds(training.task(), steps)

    network = create_network(MODEL, 10).to(device).train()
    optimizer = torch.optim.AdamW(network.parameters())

    def plain_step() -> None:
        start = (images + 2 * epsilon * (2 * torch.rand_like(images) - 1)).clamp(0, 1).requires_grad_()
        [gradient] = torch.autograd.grad(F.cross_entropy(network(resize.target(start)), labels), start)
        attacked = (start + epsilon * gradient.sign()).clamp(0, 1).detach()
        loss = F.cross_entropy(network(resize.target(attacked)), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    theirs = statistics.median([seconds_of(plain_step) for _ in range(steps)][1:])
    yield Row(f"A hardening step, batch {count}", "A plain fp32 torch loop", ours, theirs, "s", "2x")


def _step_seconds(task: TrainingTask, steps: int | None = None) -> float:
    """The median, without the first."""
    ends = []
    for loss in islice(task.round(0, 0), steps):
        take_step(task, 1)
        loss.item()  # Waits for a GPU.
        ends.append(time.perf_counter())
    return statistics.median(later - earlier for earlier, later in pairwise(ends))


def _images(bench: Bench, count: int) -> Tensor:
    files = (bench.jpegs * count)[:count]
    pixels = np.stack([decode(file, bench.profile.manifest.input) for file in files])
    return to_images(torch.from_numpy(pixels).to(best_device()))


def _quickest_batch(bench: Bench, function: Callable[[Tensor], object]) -> int:
    def cost(size: int) -> float:
        return min(seconds_of(function, _images(bench, size)) for _ in range(2)) / size

    return min({bench.count(size) for size in (1, 2, 4, 8)}, key=cost)
