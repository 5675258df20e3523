"""Turns a profile's torch modules into OpenVINO graphs. `cache.py` runs it as a program."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pixrinse.models.defence import load_classifier
from pixrinse.models.engines.cache import INDEX, REFUSED
from pixrinse.models.engines.calibration import calibration_pixels
from pixrinse.models.engines.equalise import equalise
from pixrinse.models.engines.runtime import openvino
from pixrinse.models.errors import SetupError
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.tensors import limit_threads, to_images


class FromPixels(nn.Module):
    def __init__(self, purifier: Purifier) -> None:
        super().__init__()
        self.purifier = purifier

    def forward(self, pixels: Tensor, noise: Tensor, strength: Tensor) -> Tensor:
        return self.purifier.at_strength(to_images(pixels), noise, strength)


def export(profile: Profile, folder: Path, quantise: bool) -> None:
    purifiers = {
        name: load_purifier(profile, name) for name, spec in profile.manifest.purifiers.items() if not spec.on_demand
    }
    pixels = torch.from_numpy(calibration_pixels(profile.manifest.input.size))
    torch.manual_seed(0)
    folder.mkdir()
    index = {}
    for number, (name, purifier) in enumerate(purifiers.items()):
        # `none` is the baseline of every comparison, so it stays exact: rounding alone blunts some attacks.
        tuned = purifier.tunable
        if not tuned and name != "none":
            if profile.adapter(name) == name:
                raise SetupError(
                    "bad_profile", f"{name!r} can have classifier_weights only with PIXRINSE_ENGINE=torch."
                )
            continue
        classifier = load_classifier(profile, name).accelerate(torch.device("cpu"), torch.float32)
        stage = FromPixels(purifier).eval()
        inputs = [(row, torch.randn(1, *purifier.noise_shape), torch.ones(1)) for row in pixels.split(1)]
        purified = [(stage(*row),) for row in inputs]
        if not all(images.isfinite().all() for (images,) in purified):
            raise SetupError("bad_profile", f"The purifier {name!r} produces NaN or infinity.")
        if quantise and tuned:
            equalise(classifier, torch.cat([images for (images,) in purified]))
        files = {"purifier": f"purifier-{number}.xml", "classifier": f"classifier-{number}.xml"}
        _save(stage, inputs, folder / files["purifier"], quantise and tuned)
        _save(classifier, purified, folder / files["classifier"], quantise and tuned)
        index[name] = files | {"noise_shape": purifier.noise_shape, "mirror": purifier.mirror, "tuned": tuned}
    (folder / INDEX).write_text(json.dumps(index))


def _save(module: nn.Module, inputs: list[Any], path: Path, quantise: bool) -> None:
    graph = openvino.convert_model(module, example_input=inputs[0], input=[tuple(x.shape) for x in inputs[0]])
    if quantise:
        import nncf
        from nncf.quantization.range_estimator import RangeEstimatorParametersSet

        graph = nncf.quantize(
            graph,
            nncf.Dataset([[x.numpy() for x in row] for row in inputs]),
            subset_size=len(inputs),
            preset=nncf.QuantizationPreset.MIXED,
            # Spectra span too many orders of magnitude for 8 bits.
            ignored_scope=nncf.IgnoredScope(patterns=[".*wiener.*"], validate=False),
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,  # Clipping costs accuracy.
                overflow_fix=nncf.OverflowFix.DISABLE,  # VNNI does not overflow.
            ),
        )
    openvino.save_model(graph, path, compress_to_fp16=False)


if __name__ == "__main__":
    limit_threads()
    try:
        export(Profile(sys.argv[1]), Path(sys.argv[2]), quantise=sys.argv[3] == "int8")
    except SetupError as error:
        print(error)
        sys.exit(REFUSED)
