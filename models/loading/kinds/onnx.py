"""ONNX files. onnx2pytorch runs them in torch, which gives them gradients and every engine.

A graph that it cannot convert, such as a quantised one, runs in ONNX Runtime.
The ONNX libraries are imported only for such a file.
"""

import copy
import re
import tempfile
from collections import defaultdict
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pixrinse.models.errors import SetupError
from pixrinse.models.loading.kinds.base import Found, Kind, square_side, usual_preprocessing, weights_file
from pixrinse.models.networks.onnx import ConvertedNetwork, RuntimeNetwork
from pixrinse.models.profile import NO_GRADIENTS, Profile
from pixrinse.models.system.files import replacing
from pixrinse.models.system.messages import one_line

FILE = "classifier.onnx"
TOLERANCE = 1e-2  # Between torch's scores and ONNX Runtime's, as a share of their range. float16 needs this much.
PASSING = ("Identity", "QuantizeLinear", "DequantizeLinear")  # Operators that leave values nearly as they are.
ROUNDING = re.compile(r"QuantizeLinear|QLinear|Integer")
CONVERT = "Export the model again in float32, with standard operators, or give its PyTorch weights instead."


class Onnx(Kind):
    name = "onnx"
    plain = True
    one_size = True

    def read(self, source: str, size: int | None) -> Found | None:
        path = Path(source)
        if path.suffix.lower() != ".onnx" or not path.is_file():
            return None
        try:
            return self._read(path, size)
        except SetupError:
            raise
        except Exception as error:  # Two libraries read the graph, each with errors of its own.
            raise SetupError("unknown_model", f"Cannot run {path}: {one_line(error)}. {CONVERT}") from error

    def save(self, found: Found, folder: Path) -> str:
        with replacing(folder / FILE) as draft:
            draft.write_bytes(found.network.model.SerializeToString())
        return FILE

    def load(self, profile: Profile) -> nn.Module:
        import onnx

        path = weights_file(profile)
        try:
            model = onnx.load(path, "protobuf", load_external_data=False)
            return self._network(model, profile.manifest.classifier_size or profile.manifest.input.size)
        except Exception as error:
            raise SetupError("bad_weights", f"{path} cannot be run as an ONNX file: {one_line(error)}") from error

    def _network(self, model: Any, size: int) -> nn.Module:
        network = ConvertedNetwork(model)
        network.record(size)
        return network

    def _read(self, path: Path, size: int | None) -> Found:
        import onnx

        from pixrinse.models.loading.onnx_runtime import open_session

        model = onnx.load(path, "protobuf")
        notes = _keep_scores(model)
        with tempfile.TemporaryDirectory() as scratch:
            open_session(model.SerializeToString(), save_simplified=f"{scratch}/{FILE}")
            model = onnx.load(f"{scratch}/{FILE}")
        _rename_values(model.graph, defaultdict(count().__next__))
        network = _in_runtime(model)
        if network.height and network.width:
            size = square_side(network.height, network.width)
        channels = network.channels or 3
        preprocessing = usual_preprocessing(size, grey=channels == 1)
        if network.input_type == "uint8":
            preprocessing = replace(preprocessing, mean=(0.0,) * channels, std=(1 / 255,) * channels)
        notes.append(f"It takes {network.input_type} images, channels {'last' if network.channels_last else 'first'}.")
        try:
            converted = _converted(network, channels, preprocessing.geometry.size)
        except Exception as error:  # onnx2pytorch has no errors of its own.
            notes.append(f"Torch cannot stand in for it: {one_line(error)}. {NO_GRADIENTS}")
            return Found(OnnxRuntime(), path.stem, network, preprocessing, notes=notes)
        return Found(self, path.stem, converted, preprocessing, notes=notes)


class OnnxRuntime(Onnx):
    name = "onnxruntime"
    gradients = False

    def _network(self, model: Any, size: int) -> nn.Module:
        return _in_runtime(model)


def _in_runtime(model: Any) -> RuntimeNetwork:
    from pixrinse.models.loading.onnx_runtime import open_session

    return RuntimeNetwork(model, open_session(model.SerializeToString(), threads=torch.get_num_threads()))


def _keep_scores(model: Any) -> list[str]:
    """Cuts the graph down to one output, and that to logits where it can. Gives notes on what it did."""
    import onnx

    graph, notes = model.graph, []
    floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
    outputs = [value for value in graph.output if value.type.tensor_type.elem_type in floats]
    if len(outputs) > 1:
        named = [[value for value in outputs if word in value.name.lower()] for word in ("logit", "prob", "score")]
        outputs = next(filter(None, named), outputs)
    if len(outputs) != 1:
        names = ", ".join(value.name for value in graph.output)
        raise SetupError("unknown_model", f"The model's outputs are {names}. Keep one, or name one 'logits'.")
    name, element = outputs[0].name, outputs[0].type.tensor_type.elem_type
    if len(graph.output) > 1:
        notes.append(f"Of its outputs, {name!r} is used.")
    makers = {output: node for node in graph.node for output in node.output}
    last = makers[name]
    while last.op_type in PASSING and last.input[0] in makers:
        last = makers[last.input[0]]
    if last.op_type in ("Softmax", "Sigmoid"):  # Gradients vanish in these, so that attacks would seem to fail.
        name = last.input[0]
        notes.append(f"It gives probabilities. Its last {last.op_type.lower()} was taken off, to leave the logits.")
    del graph.output[:]
    graph.output.append(onnx.helper.make_tensor_value_info(name, element, None))
    _drop_unused(graph, name)
    return notes


def _drop_unused(graph: Any, output: str) -> None:
    """Removes the nodes that come after the one which makes `output`: nodes are in order, so none leads to it."""
    last = next(index for index, node in enumerate(graph.node) if output in node.output)
    del graph.node[last + 1 :]


def _rename_values(graph: Any, numbers: dict[str, int]) -> None:
    """Names every value by its number. Layers are named after values, and OpenVINO cannot trace a name with a slash."""

    def renamed(name: str) -> str:
        return name and f"v{numbers[name]}"  # An input that is left out has no name.

    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = renamed(value.name)
    for node in graph.node:
        node.input[:] = [renamed(name) for name in node.input]
        node.output[:] = [renamed(name) for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename_values(attribute.g, numbers)


def _converted(exact: RuntimeNetwork, channels: int, size: int) -> ConvertedNetwork:
    """The same graph in torch. It must give what ONNX Runtime gives, and a gradient."""
    if any(ROUNDING.search(node.op_type) for node in exact.model.graph.node):  # Any gradient would be a false one.
        raise ValueError("it is quantised")
    network = ConvertedNetwork(copy.deepcopy(exact.model))
    images = torch.rand(2, channels, size, size, generator=torch.Generator().manual_seed(0))
    images = (255 * images).round() if exact.input_type == "uint8" else 2 * images - 1
    expected = exact(images).float().flatten()
    scores = network(images.requires_grad_()).float().flatten()
    if not (scores - expected).abs().max() <= TOLERANCE * expected.abs().max():
        raise ValueError("it gives other scores there")
    if not (scores.requires_grad and torch.autograd.grad(scores[0], images)[0].any()):
        raise ValueError("it has no gradient there")
    return network
