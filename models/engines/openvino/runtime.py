"""OpenVINO, with its telemetry off. Import it from here, and import NNCF only after this module."""

import sys

# OpenVINO reports its own import. It and NNCF both use silent stubs when this package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

# Its table of types is built at first use, and two threads that reach it together deadlock.
openvino.Type.f32.to_dtype()

__all__ = ["openvino"]
