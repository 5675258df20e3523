"""Where torch runs, and the way between pixels and tensors."""

import torch
from torch import Tensor

from pixrinse.models.images import Pixels
from pixrinse.models.system.hardware import cores, cpu_features


def limit_threads(threads: int | None = None) -> None:
    """Torch counts the host's cores, not the container's quota."""
    torch.set_num_threads(threads or min(cores(), torch.get_num_threads()))


def best_device(threads: int | None = None) -> torch.device:
    limit_threads(threads)
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_failed(device: torch.device) -> bool:
    """Whether a fault in a kernel has spoiled the GPU for this process, so that every later call fails too."""
    if device.type != "cuda":
        return False
    try:
        torch.cuda.current_stream(device).synchronize()
    except RuntimeError:
        return True
    return False


def gradient_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = "bf16" in cpu_features()
    return torch.bfloat16 if native else torch.float32


def to_images(pixels: Tensor) -> Tensor:
    """uint8 (N, H, W, 3) to float (N, 3, H, W) in [0, 1]."""
    return pixels.permute(0, 3, 1, 2).contiguous().float() / 255


def to_pixels(images: Tensor) -> Pixels:
    return (images.clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
