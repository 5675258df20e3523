"""Writes a defence as one ONNX graph, from bytes of pixels to scores, and checks it in ONNX Runtime."""

import json
import logging
import warnings
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor, nn

from pixrinse.models.defence import Defence, load_defence
from pixrinse.models.engines.openvino.calibration import calibration_pixels
from pixrinse.models.errors import CallerError, SetupError
from pixrinse.models.loading.onnx_runtime import open_session
from pixrinse.models.profile import Profile
from pixrinse.models.system.files import replacing
from pixrinse.models.system.messages import one_line
from pixrinse.models.tensors import limit_threads, to_images

OPSET = 18  # The first whose Resize can antialias.
CHECKED = 3  # Images
TOLERANCE = 0.01  # Between the graph's logits and torch's, as a share of the largest.


@dataclass(frozen=True)
class Exported:
    purifier: str
    any_batch: bool  # Otherwise the graph takes one image at a time.
    noise_shape: tuple[int, ...] | None  # Of one image's noise, if the purifier uses any.


class FromPixels(nn.Module):
    def __init__(self, defence: Defence) -> None:
        super().__init__()
        self.defence = defence

    def forward(self, pixels: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        images = to_images(pixels)
        if noise is None:
            noise = images.new_zeros(images.shape[0], *self.defence.purifier.noise_shape)
        logits = self.defence(images, noise)
        return logits, logits.softmax(1)


def export_defence(profile: Profile, out: Path, purifier: str | None = None, noise_input: bool = False) -> Exported:
    """The graph draws its own noise, unless that is to be an input. Nothing is written unless it agrees with torch."""
    name = purifier or profile.manifest.default_purifier
    offered = [other for other, spec in profile.manifest.purifiers.items() if not spec.on_demand]
    if name not in offered:
        raise CallerError("unknown_purifier", f"The purifiers that can be exported are {', '.join(offered)}.")
    if out.resolve().is_relative_to(profile.folder):
        raise CallerError("invalid_request", f"{out} is inside the profile. Choose another --out.")
    limit_threads()
    module = FromPixels(load_defence(profile, name)).eval()
    noise_shape = module.defence.purifier.noise_shape if module.defence.purifier.random else None
    inputs = {"pixels": torch.from_numpy(calibration_pixels(profile.manifest.input.size)[:CHECKED])}
    if noise_shape:
        inputs["noise"] = torch.randn(CHECKED, *noise_shape, generator=torch.Generator().manual_seed(0))
    try:
        model, any_batch = _convert(module, inputs)
        _check(model, module, inputs, any_batch)
    except Exception as error:  # torch's exporter and ONNX Runtime have many errors of their own.
        reason = one_line(error.__cause__ or error)
        raise SetupError("export_failed", f"The defence {name!r} cannot be exported to ONNX: {reason}") from error
    if noise_shape and not noise_input:
        _draw_noise_inside(model.graph, noise_shape)
    helper.set_model_props(model, _metadata(profile, name))
    with replacing(out) as draft:
        draft.write_bytes(model.SerializeToString())
    return Exported(name, any_batch, noise_shape)


def _convert(module: nn.Module, inputs: dict[str, Tensor]) -> tuple[Any, bool]:
    """The graph, and whether it takes any number of images. Some networks' code fixes that number."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)

    def export(count: int, shapes: Any) -> Any:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            program: Any = torch.onnx.export(
                module,
                tuple(values[:count] for values in inputs.values()),
                input_names=list(inputs),
                output_names=["logits", "probabilities"],
                dynamic_shapes=shapes,
                opset_version=OPSET,
                verbose=False,
            )
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
        return program.model_proto

    with suppress(torch.onnx.errors.OnnxExporterError):
        batch = torch.export.Dim("batch", max=2**16 - 1)
        model = export(2, tuple({0: batch} for _ in inputs))
        if model.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
            return model, True
    return export(1, None), False


def _check(model: Any, module: nn.Module, inputs: dict[str, Tensor], any_batch: bool) -> None:
    session = open_session(model.SerializeToString())
    with torch.no_grad():
        expected = module(*inputs.values())[0].numpy()
    step = CHECKED if any_batch else 1
    for start in range(0, CHECKED, step):
        rows = slice(start, start + step)
        [logits] = session.run(["logits"], {name: values[rows].numpy() for name, values in inputs.items()})
        if not np.abs(logits - expected[rows]).max() <= TOLERANCE * np.abs(expected).max():
            raise ValueError("in ONNX Runtime, the graph gives other logits than the defence")


def _draw_noise_inside(graph: Any, shape: tuple[int, ...]) -> None:
    """Replaces the input `noise` by a fresh draw for each image of each call."""
    del graph.input[1]
    nodes = [
        helper.make_node("Shape", ["pixels"], ["noise/batch"], end=1),
        helper.make_node("Constant", [], ["noise/one"], value_ints=list(shape)),
        helper.make_node("Concat", ["noise/batch", "noise/one"], ["noise/shape"], axis=0),
        helper.make_node("ConstantOfShape", ["noise/shape"], ["noise/zeros"]),
        helper.make_node("RandomNormalLike", ["noise/zeros"], ["noise"], dtype=onnx.TensorProto.FLOAT),
    ]
    for index, node in enumerate(nodes):
        graph.node.insert(index, node)


def _metadata(profile: Profile, purifier: str) -> dict[str, str]:
    manifest = profile.manifest
    return {
        "name": manifest.name,
        "version": manifest.version,
        "profile_fingerprint": profile.fingerprint,
        "purifier": purifier,
        "input": manifest.input.model_dump_json(),
        "labels": json.dumps(profile.labels),
    }
