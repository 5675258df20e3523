"""OpenVINO, with its telemetry off. Import it from here, and import NNCF only after this module."""

import sys

# OpenVINO reports its own import. It and NNCF both use silent stubs when this package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

__all__ = ["openvino"]
