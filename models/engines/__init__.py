"""Engines run a profile's defences on pixels."""

from pathlib import Path

from pixrinse.models.engines.base import Engine
from pixrinse.models.errors import SetupError
from pixrinse.models.hardware import cores, cpu_precision, has_cuda_driver
from pixrinse.models.profile import Profile


def load_engine(
    profile: Profile, cache: Path, engine: str = "auto", precision: str = "auto", threads: int | None = None
) -> Engine:
    """Torch on a GPU, OpenVINO on a CPU. Imports are late, as a CPU worker with a cached export needs no torch."""
    if engine != "openvino" and _has_gpu():
        from pixrinse.models.engines.cuda import CudaEngine

        return CudaEngine(profile, "fp16" if precision in ("auto", "int8") else precision, threads)

    if engine == "torch":
        from pixrinse.models.engines.eager import EagerEngine

        return EagerEngine(profile, threads)

    if precision == "int8" != cpu_precision():
        raise SetupError("bad_setting", "int8 needs a processor with VNNI or AMX: without, it gives wrong answers.")
    from pixrinse.models.engines.tuned import TunedEngine

    return TunedEngine(profile, cache, cpu_precision() if precision == "auto" else precision, threads or cores())


def _has_gpu() -> bool:
    if not has_cuda_driver():
        return False
    import torch

    return torch.cuda.is_available()
