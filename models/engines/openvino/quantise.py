"""int8 versions of OpenVINO graphs."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pixrinse.models.engines.openvino.runtime import openvino
from pixrinse.models.system.hardware import has_vnni

ATTENTION = ("Softmax", "ScaledDotProductAttention")
MAX_ERROR = 0.35  # The rounding error of the logits, as a share of their spread.
HEADROOM = 1.35  # Other images reach further than the few that calibrate, and clipping costs more than rounding.
SMOOTHING = 0.5  # SmoothQuant's alpha, which shares a transformer's outliers between activations and weights.
KEEP_SIGN = ("MaxPool", "AvgPool", "AdaptiveAvgPool", "ReduceMean", "Reshape")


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


def quantise_classifier(graph: Any, calibration: list[Any], checks: list[Any]) -> Any:
    """None if int8 would be no quicker, or if it spoils the logits of `checks`, as it does for some architectures."""
    if _has_attention(graph) and not has_vnni():  # OpenVINO has no quick int8 matrix product for AVX2.
        return None
    rounded = _quantise(graph.clone(), [[image] for image in calibration], [])
    exact = np.concatenate(list(map(runner(graph), checks)))
    rough = np.concatenate(list(map(runner(rounded), checks)))
    error = (rough - exact).std(1).mean()
    return rounded if error < MAX_ERROR * exact.std(1).mean() else None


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
    from nncf.quantization.advanced_parameters import AdvancedSmoothQuantParameters
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    has_attention, is_rectified = _has_attention(graph), _is_rectified(graph)
    # Without VNNI, two products are summed in 16 bits. Only 7-bit weights are safe beside activations that are large.
    overflow_fix = nncf.OverflowFix.FIRST_LAYER if is_rectified else nncf.OverflowFix.ENABLE
    rounded = nncf.quantize(
        graph,
        nncf.Dataset(rows),
        subset_size=len(rows),
        model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
        preset=nncf.QuantizationPreset.MIXED,
        ignored_scope=nncf.Scope(names=ignored, validate=False),
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
            overflow_fix=nncf.OverflowFix.DISABLE if has_vnni() else overflow_fix,
            smooth_quant_alphas=AdvancedSmoothQuantParameters(matmul=SMOOTHING),
        ),
    )
    if not has_attention:  # A transformer's ranges are set by outliers already.
        _widen_ranges(rounded)
    return rounded


def _has_attention(graph: Any) -> bool:
    return any(node.get_type_name() in ATTENTION for node in graph.get_ops())


def _is_rectified(graph: Any) -> bool:
    """Whether each layer but the first reads a ReLU's output, which is mostly near zero.

    A signed activation is stored with zero in the middle of its range, so all of its values count as large.
    """

    def source_kind(node: Any) -> str:
        source = node.input_value(0).get_node()
        kind: str = source.get_type_name()
        return source_kind(source) if kind in KEEP_SIGN else kind

    layers = [node for node in graph.get_ordered_ops() if node.get_type_name().endswith(("Convolution", "MatMul"))]
    return all(source_kind(layer) == "Relu" for layer in layers[1:])


def _widen_ranges(graph: Any) -> None:
    """Gives headroom to each rounded activation but the first, which is an image and has fixed bounds."""
    roundings = [node for node in graph.get_ordered_ops() if node.get_type_name() == "FakeQuantize"]
    for node in roundings[1:]:
        for bound in node.inputs()[1:]:
            widened = bound.get_source_output().get_node().get_data() * np.float32(HEADROOM)
            bound.replace_source_output(openvino.opset13.constant(widened).output(0))
