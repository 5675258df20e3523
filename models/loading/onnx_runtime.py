"""ONNX Runtime, with its telemetry off. Import it from here."""

import os
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.

import onnxruntime

onnxruntime.disable_telemetry_events()


def open_session(model: bytes | str, save_simplified: str | None = None, threads: int = 1) -> Any:
    """Runs a model on the CPU. The simplified form has its constants folded, and only standard operators."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Failures are raised as well as logged.
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Torch needs the cores in between.
    if save_simplified:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = save_simplified
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
