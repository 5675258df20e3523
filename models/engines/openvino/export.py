"""Turns a profile's torch modules into OpenVINO graphs. `cache.py` runs it as a program."""

import json
import sys
from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from itertools import cycle, product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pixrinse.models.engines.openvino.cache import INDEX, REFUSED
from pixrinse.models.engines.openvino.calibration import calibration_pixels
from pixrinse.models.engines.openvino.equalise import equalise
from pixrinse.models.engines.openvino.quantise import quantise_classifier, quantise_purifier, runner
from pixrinse.models.engines.openvino.runtime import openvino
from pixrinse.models.errors import SetupError
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.looks import first_look_of, purifier_of
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.purifiers.diffusion import Diffusion
from pixrinse.models.system.hardware import cores
from pixrinse.models.tensors import limit_threads, to_images

DIFFUSION_STRENGTHS = (1, 0.5, 1, 1.5)
CHECK_EVERY = 5  # One image in so many is kept out of calibration, to check the int8 classifier.


class FromPixels(nn.Module):
    def __init__(self, purifier: Purifier) -> None:
        super().__init__()
        self.purifier = purifier

    def forward(self, pixels: Tensor, noise: Tensor, strength: Tensor) -> Tensor:
        return self.purifier.at_strength(to_images(pixels), noise, strength)


class Exporter:
    """Writes each distinct graph once, and an index that says which ones each purifier uses."""

    def __init__(self, profile: Profile, folder: Path, quantise: bool) -> None:
        self.profile, self.folder, self.quantise = profile, folder, quantise
        self.specs = dict(profile.manifest.purifiers)
        self.purifiers = {name: load_purifier(profile, name) for name, s in self.specs.items() if not s.on_demand}
        for name, purifier in list(self.purifiers.items()):
            first_look = purifier.first_look()
            if first_look is not None:  # It has graphs of its own, at its own size.
                self.purifiers[first_look_of(name)] = first_look
                self.specs[first_look_of(name)] = self.specs[name]
        self.pixels = calibration_pixels(profile.manifest.input.size)
        self.index: dict[str, dict[str, Any]] = defaultdict(dict)

    def run(self, share: int = 0, shares: int = 1) -> None:
        """Several processes can each do a share of the work. Each writes the index of its own graphs."""
        self.folder.mkdir(exist_ok=True)
        tuned = [name for name, purifier in self.purifiers.items() if purifier.tunable]
        jobs = [partial(self._export_tuned, names) for names in _groups({name: self._network(name) for name in tuned})]
        jobs.append(partial(self._export_exact, [name for name in self.specs if name not in tuned]))
        owners = cycle([*range(shares), *reversed(range(shares))])  # The costliest jobs tend to come first.
        for job, owner in zip(jobs, owners, strict=False):
            if owner == share:
                job()
        (self.folder / f"{INDEX}-{share}.json").write_text(json.dumps(self.index))

    def _export_exact(self, names: list[str]) -> None:
        """`none` is the baseline of every comparison, so it stays exact: rounding alone blunts some attacks."""
        images = self._export_purifier(["none"], self.pixels[:1], quantise=False)["none"]
        for alike in _groups({name: self.specs[name].own_classifier for name in names}):
            self._export_classifier(alike, images, quantise=False)
        for name in names:
            self.index[name]["tuned"] = False

    def _network(self, name: str) -> Hashable:
        """Diffusion purifiers that differ only in `sigma` are one graph, at different strengths."""
        purifier = self.purifiers[name]
        if isinstance(purifier, Diffusion):
            return self.specs[name].weights, purifier.steps
        return name

    def _export_tuned(self, names: list[str]) -> None:
        pixels = self.pixels if self.quantise else self.pixels[: len(names)]
        purified = self._export_purifier(names, pixels, self.quantise)
        for alike in _groups({name: self.specs[name].own_classifier for name in names}):
            self._export_classifier(alike, [image for name in alike for image in purified[name]], self.quantise)
        for name in names:
            self.index[name]["tuned"] = True

    def _export_purifier(self, names: list[str], pixels: Any, quantise: bool) -> dict[str, list[Any]]:
        """Returns what each purifier makes of its share of `pixels`."""
        first, rng = self.purifiers[names[0]], np.random.default_rng(0)
        scales = {name: getattr(self.purifiers[name], "sigma", 1) / getattr(first, "sigma", 1) for name in names}
        settings = cycle(product(DIFFUSION_STRENGTHS if isinstance(first, Diffusion) else [1], names))
        rows = [
            (name, [image[None], rng.standard_normal((1, *first.noise_shape), np.float32), _one(by * scales[name])])
            for image, (by, name) in zip(pixels, settings, strict=False)
        ]
        stage, example = FromPixels(first).eval(), rows[0][1]
        if not stage(*map(torch.from_numpy, example)).isfinite().all():
            raise SetupError("bad_profile", f"The purifier {names[0]!r} produces NaN or infinity.")
        graph = to_graph(stage, example)
        if quantise:
            graph = quantise_purifier(graph, [inputs for _, inputs in rows])
        self._save(graph, "purifier", names)
        for name in names:
            self.index[name] |= {"noise_shape": first.noise_shape, "mirror": first.mirror, "margin": first.margin}
            self.index[name]["scale"] = scales[name]
        run = runner(graph)
        return {name: [run(inputs) for owner, inputs in rows if owner == name] for name in names}

    def _export_classifier(self, names: list[str], images: list[Any], quantise: bool) -> None:
        classifier = load_classifier(self.profile, purifier_of(names[0]))
        classifier.accelerate(torch.device("cpu"), torch.float32)
        classifier.check_size(images[0].shape[-1])
        checks = images[::CHECK_EVERY]
        calibration = [image for number, image in enumerate(images) if number % CHECK_EVERY]
        if quantise:
            equalise(classifier, torch.from_numpy(np.concatenate(calibration)))
        graph = to_graph(classifier, images[:1])
        rounded = quantise_classifier(graph, calibration, checks) if quantise else None
        self._save(graph if rounded is None else rounded, "classifier", names)
        for name in names:
            self.index[name]["int8_refused"] = quantise and rounded is None

    def _save(self, graph: Any, stage: str, names: list[str]) -> None:
        file = f"{stage}-{list(self.specs).index(names[0])}.xml"
        openvino.save_model(graph, self.folder / file, compress_to_fp16=False)
        for name in names:
            self.index[name][stage] = file


def _groups(keys: dict[str, Hashable]) -> list[list[str]]:
    groups = defaultdict(list)
    for name, key in keys.items():
        groups[key].append(name)
    return list(groups.values())


def _one(value: float) -> Any:
    return np.array([value], np.float32)


def to_graph(module: nn.Module, example: list[Any]) -> Any:
    """The module as an OpenVINO graph, for inputs of the shapes of these arrays."""
    program = torch.export.export(module, tuple(map(torch.from_numpy, example)))
    return openvino.convert_model(program, input=[values.shape for values in example])


if __name__ == "__main__":
    source, target, precision, share, shares = sys.argv[1:]
    limit_threads(max(1, cores() // int(shares)))
    try:
        Exporter(Profile(source), Path(target), quantise=precision != "float").run(int(share), int(shares))
    except SetupError as error:
        print(error)
        sys.exit(REFUSED)
