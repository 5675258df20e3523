"""What is concluded from a machine's processor, devices and variables. The machines are made up."""

import ctypes
import inspect
from unittest.mock import Mock

import pytest
import torch

from pixrinse.models.engines.cuda import philox
from pixrinse.models.system import hardware
from pixrinse.models.tensors import has_failed


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch, tmp_path):
    for name in ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "CUDA_VISIBLE_DEVICES", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(hardware, "CPUINFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(hardware, "DEVICES", tmp_path)
    monkeypatch.setattr(hardware, "CONTAINER_MARKS", [tmp_path / ".dockerenv"])


def test_numpy_still_names_the_features():
    assert {"AVX2", "AVX512VNNI", "AVX512BF16"} <= set(hardware.__cpu_features__)


@pytest.mark.parametrize(
    ("cap", "features"),
    [
        ("", {"avx2", "vnni", "bf16"}),
        ("AVX512_CORE_AMX", {"avx2", "vnni", "bf16"}),
        ("AVX512_CORE_VNNI", {"avx2", "vnni"}),
        ("avx2", {"avx2"}),
        ("SSE41", set()),
    ],
)
def test_features_are_found_without_proc(monkeypatch, cap, features):
    monkeypatch.setattr(hardware, "__cpu_features__", dict.fromkeys(["AVX2", "AVX512VNNI", "AVX512BF16"], True))
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    assert hardware.cpu_features() == features


def test_vnni_without_avx512_is_found_on_linux(monkeypatch):
    monkeypatch.setattr(hardware, "__cpu_features__", {"AVX2": True, "AVX512VNNI": False})
    assert hardware.cpu_features() == {"avx2"}
    hardware.CPUINFO.write_text("flags : avx2 avx_vnni\n")
    assert hardware.cpu_features() == {"avx2", "vnni"}


@pytest.mark.parametrize("driver", ["libcuda.so.1", "/usr/local/nvidia/lib64/libcuda.so.1", "nvcuda.dll", None])
def test_the_driver_is_found_where_each_platform_puts_it(monkeypatch, driver):
    def load(name, mode):
        if name != driver:
            raise OSError(name)

    monkeypatch.setattr(ctypes, "CDLL", load)
    assert hardware.has_cuda_driver() == bool(driver)


@pytest.mark.parametrize(
    ("files", "variables", "given"),
    [
        (["nvidia0"], {}, False),
        (["nvidia3", ".dockerenv"], {}, True),
        (["nvidiactl", ".dockerenv"], {}, False),
        (["nvidia0"], {"KUBERNETES_SERVICE_HOST": "cluster"}, True),
        (["nvidia0", ".dockerenv"], {"CUDA_VISIBLE_DEVICES": ""}, False),
        ([], {"CUDA_VISIBLE_DEVICES": "-1"}, False),
        ([], {"CUDA_VISIBLE_DEVICES": "0"}, True),
    ],
)
def test_which_processes_were_given_a_gpu(monkeypatch, tmp_path, files, variables, given):
    for name in files:
        (tmp_path / name).touch()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert hardware.was_given_gpu() == given


def test_torch_still_has_what_the_gpu_engine_calls():
    """These are private or undocumented, and the tests that call them run only on a GPU."""
    assert philox._kernel.kernel_name == "philox_normals"
    assert all(map(callable, [torch.cuda.MemPool, torch.cuda.use_mem_pool, torch.OutOfMemoryError]))
    assert "including_emulation" in inspect.signature(torch.cuda.is_bf16_supported).parameters
    geometry = ["stride", "padding", "dilation", "groups"]
    for name, leading in [("relu", ["bias"]), ("add_relu", ["z", "alpha", "bias"])]:
        assert callable(getattr(torch, f"cudnn_convolution_{name}"))
        schema = getattr(torch.ops.aten, f"cudnn_convolution_{name}").default._schema
        assert [argument.name for argument in schema.arguments] == ["self", "weight", *leading, *geometry]


def test_a_gpu_that_cannot_finish_its_work_has_failed(monkeypatch):
    stream = Mock()
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    assert not has_failed(torch.device("cuda"))
    stream.synchronize.side_effect = RuntimeError("CUDA error: an illegal memory access was encountered")
    assert (has_failed(torch.device("cuda")), has_failed(torch.device("cpu"))) == (True, False)
