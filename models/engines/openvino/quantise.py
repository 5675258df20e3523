"""int8 versions of OpenVINO graphs."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pixrinse.models.engines.openvino.runtime import openvino
from pixrinse.models.system.hardware import weight_bits

ATTENTION = ("Softmax", "ScaledDotProductAttention")
CHECKED = 8
MAX_ERROR = 0.35  # The rounding error of the logits, as a share of their spread.


def quantise_purifier(graph: Any, rows: list[list[Any]]) -> Any:
    """Only what lies between convolutions. A certificate needs the noise to be added to the unrounded image."""
    nodes = graph.get_ordered_ops()
    after = _reached(nodes, lambda node: (source.get_node() for source in node.input_values()))
    before = _reached(nodes[::-1], lambda node: (i.get_node() for o in node.outputs() for i in o.get_target_inputs()))
    inside = after & before
    if not inside:
        return graph
    names = [node.get_friendly_name() for node in nodes if node.get_type_name() != "Constant"]
    return _quantise(graph, rows, [name for name in names if name not in inside])


def quantise_classifier(graph: Any, images: list[Any]) -> Any:
    """None if it does not survive int8, as some architectures do not."""
    rounded = _quantise(graph.clone(), [[image] for image in images], [])
    exact, rough = (np.concatenate(list(map(runner(each), images[:CHECKED]))) for each in (graph, rounded))
    return rounded if (rough - exact).std(1).mean() < MAX_ERROR * exact.std(1).mean() else None


def runner(graph: Any) -> Callable[[Any], Any]:
    compiled = openvino.Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda inputs: compiled(inputs)[0]


def _reached(nodes: list[Any], neighbours: Callable[[Any], Iterable[Any]]) -> set[str]:
    """The convolutions, and each node from which a chain of neighbours leads to one. Neighbours must come first.

    A matrix product ends a chain: spectra span too many orders of magnitude for 8 bits.
    """
    names: set[str] = set()
    for node in nodes:
        kind = node.get_type_name()
        if "Convolution" in kind or (kind != "MatMul" and names & {n.get_friendly_name() for n in neighbours(node)}):
            names.add(node.get_friendly_name())
    return names


def _quantise(graph: Any, rows: list[list[Any]], ignored: list[str]) -> Any:
    import nncf
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    has_attention = any(node.get_type_name() in ATTENTION for node in graph.get_ops())
    return nncf.quantize(
        graph,
        nncf.Dataset(rows),
        subset_size=len(rows),
        model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
        preset=nncf.QuantizationPreset.MIXED,
        ignored_scope=nncf.IgnoredScope(names=ignored, validate=False),
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,  # Clipping costs accuracy.
            overflow_fix=nncf.OverflowFix.DISABLE if weight_bits() == 8 else nncf.OverflowFix.ENABLE,
        ),
    )
