"""What this machine can do, found without importing torch."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

import joblib
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

# What is left of the features when oneDNN, and so OpenVINO, is capped at an instruction set. Later sets have them all.
FEATURES_UNDER_CAP = {
    "SSE41": set(),
    "AVX": set(),
    "AVX2": {"avx2"},
    "AVX512_CORE": {"avx2"},
    "AVX2_VNNI": {"avx2", "vnni"},
    "AVX2_VNNI_2": {"avx2", "vnni"},
    "AVX512_CORE_VNNI": {"avx2", "vnni"},
}
CPUINFO = Path("/proc/cpuinfo")

# GKE mounts the driver at the second path, where the loader does not look.
CUDA_DRIVERS = ("libcuda.so.1", "/usr/local/nvidia/lib64/libcuda.so.1", "nvcuda.dll")
CONTAINER_MARKS = (Path("/.dockerenv"), Path("/run/.containerenv"))
DEVICES = Path("/dev")


def cores() -> int:
    """The cores that this process may use, given its affinity and its container's CPU quota."""
    return int(joblib.cpu_count())


def cpu_features() -> set[str]:
    """Which of `avx2`, `vnni` and `bf16` OpenVINO can use. NumPy asks the processor, so any system gives an answer."""
    names = {"AVX2": "avx2", "AVX512VNNI": "vnni", "AVX512BF16": "bf16"}
    features = {ours for theirs, ours in names.items() if __cpu_features__.get(theirs)}
    # NumPy has no name for the VNNI of processors without AVX-512, so only Linux shows that.
    if CPUINFO.exists() and "avx_vnni" in CPUINFO.read_text().split():
        features.add("vnni")
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or ""
    return features & FEATURES_UNDER_CAP.get(cap.upper(), features)


def cpu_precision() -> str:
    """The quickest safe number format."""
    return "int8" if cpu_features() & {"avx2", "vnni"} else "fp32"


def has_vnni() -> bool:
    """Whether int8 products are summed in 32 bits, by VNNI or AMX. With AVX2 alone, they can saturate."""
    return "vnni" in cpu_features()


def has_cuda_driver() -> bool:
    """Whether NVIDIA's driver loads. It stays loaded, so that torch finds it by name wherever it came from."""
    for library in CUDA_DRIVERS:
        with suppress(OSError):
            ctypes.CDLL(library, mode=ctypes.RTLD_GLOBAL)
            return True
    return False


def was_given_gpu() -> bool:
    """Whether someone assigned this process a GPU: by CUDA_VISIBLE_DEVICES, or by putting one in its container.

    A desktop's graphics card does not count, as it is there whether or not it was meant for this.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return visible.strip() not in ("", "-1", "NoDevFiles")  # The last is Slurm's word for none.
    in_container = "KUBERNETES_SERVICE_HOST" in os.environ or any(mark.exists() for mark in CONTAINER_MARKS)
    return in_container and any(DEVICES.glob("nvidia[0-9]*"))
