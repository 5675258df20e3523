"""Engines run a profile's defences on pixels."""

from importlib.util import find_spec
from pathlib import Path

from pixrinse.models.engines.base import Engine
from pixrinse.models.errors import SetupError
from pixrinse.models.profile import Profile
from pixrinse.models.system.hardware import cores, cpu_features, cpu_precision, has_cuda_driver, was_given_gpu

# Smaller inputs are quick in float32, and seldom resemble the photos that set the int8 ranges.
SMALLEST_TUNED = 128
TINY = 16  # Feature maps then shrink below a pooling window, which OpenVINO refuses.


def choose_engine(engine: str = "auto", precision: str = "auto", profile: Profile | None = None) -> tuple[str, str]:
    """The runtime (cuda, torch or openvino) and the precision that these settings mean on this machine."""
    if profile and not profile.manifest.has_gradients:  # Neither of the tuned engines can take its graph.
        if engine == "openvino" or was_given_gpu():
            raise SetupError("bad_setting", "This classifier runs only in ONNX Runtime, on a CPU, not in OpenVINO.")
        return "torch", "fp32"
    if engine != "openvino" and _has_gpu():
        return "cuda", "fp16" if precision in ("auto", "int8") else precision
    if engine != "openvino" and was_given_gpu():
        raise SetupError(
            "bad_setting",
            "This process was given a GPU, but torch cannot use it. `pixrinse doctor` says whether the driver or the "
            "build of torch is at fault. To serve on the CPU, set PIXRINSE_ENGINE=openvino.",
        )
    size = profile.manifest.input.size if profile else SMALLEST_TUNED
    if engine == "torch" or (engine == "auto" and size <= TINY):
        return "torch", "fp32"
    if precision == "int8" and cpu_precision() != "int8":
        raise SetupError("bad_setting", "int8 needs a processor with AVX2, VNNI or AMX.")
    if precision == "bf16" and "bf16" not in cpu_features():
        raise SetupError("bad_setting", "bf16 needs a processor with AVX-512 BF16 or AMX.")
    if precision == "fp16":
        raise SetupError("bad_setting", "fp16 needs a GPU. On a CPU the precisions are int8, bf16 and fp32.")
    if precision == "auto":
        precision = "fp32" if size < SMALLEST_TUNED else cpu_precision()
    return "openvino", precision


def load_engine(
    profile: Profile,
    cache: Path,
    engine: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    *,
    widen: bool = True,
) -> Engine:
    """Imports are late, as a CPU worker with a cached export needs no torch. For `widen`, see `OpenVinoEngine`."""
    runtime, precision = choose_engine(engine, precision, profile)
    if runtime == "cuda":
        from pixrinse.models.engines.cuda.engine import CudaEngine

        return CudaEngine(profile, precision, threads)
    if runtime == "torch":
        from pixrinse.models.engines.eager import EagerEngine

        return EagerEngine(profile, threads)
    from pixrinse.models.engines.openvino.engine import OpenVinoEngine

    return OpenVinoEngine(profile, cache, precision, threads or cores(), widen)


def _has_gpu() -> bool:
    if not (has_cuda_driver() and find_spec("torch")):
        return False
    import torch

    return torch.cuda.is_available()
