"""What this machine can do, found without importing torch."""

import ctypes.util
import os
from pathlib import Path

import joblib

WITHOUT_VNNI = ("SSE41", "AVX", "AVX2", "AVX512_CORE")


def cores() -> int:
    """The cores that this process may use, given its affinity and its container's CPU quota."""
    return int(joblib.cpu_count())


def cpu_precision() -> str:
    """The quickest safe number format. Without VNNI or AMX, int8 sums saturate and answers go wrong."""
    cpuinfo = Path("/proc/cpuinfo")
    flags = set(cpuinfo.read_text().split()) if cpuinfo.exists() else set()
    if cap := os.environ.get("ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA")):  # OpenVINO obeys these.
        flags = set() if cap.upper() in WITHOUT_VNNI else flags
    if flags & {"avx512_vnni", "avx_vnni", "amx_int8"}:
        return "int8"
    return "bf16" if "avx512_bf16" in flags else "fp32"


def has_cuda_driver() -> bool:
    return any(map(ctypes.util.find_library, ["cuda", "nvcuda"]))
