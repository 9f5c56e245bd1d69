"""The GPU that vLLM sees. It asks NVML, so NVML's Python bindings are made to answer."""

from __future__ import annotations

import os
import sys
import zlib
from types import ModuleType, SimpleNamespace

from . import imports

# vLLM chooses some defaults, such as the size of a batch, by the GPU's name and memory.
NAME = "NVIDIA A100 (emulated)"
CAPABILITY = (8, 0)
MEMORY_BYTES = 80 << 30
# These libraries of kernels need NVIDIA's driver, and a checkout may not have built them.
KERNELS = r"vllm\.(?!_core_C)(_\w*C(_stable_libtorch)?|vllm_flash_attn\._vllm_fa\d_C)"


def install() -> None:
    imports.before("vllm", set_variables)
    imports.after(r"pynvml|vllm\.third_party\.pynvml", answer_as_nvml)
    # vLLM 0.4.1 imports these names from its library, and later releases only load it.
    imports.replace(KERNELS, lambda module: vars(module).update(ops=None, cache_ops=None))
    imports.after("vllm._custom_ops", support_no_kernel)
    # The `outlines` of vLLM 0.4 to 0.6 imports this package, whose releases of that time are gone from PyPI.
    imports.supply(r"pyairports(\.airports)?", lambda module: vars(module).update(AIRPORT_LIST=[]))


def set_variables() -> None:
    # A GPU that does not exist must not enter vLLM's usage statistics.
    os.environ["VLLM_NO_USAGE_STATS"] = "1"
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
    # Two releases that share a cache of model facts overwrite each other's, and each start then takes longer.
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    environment = f"{zlib.crc32(os.fsencode(sys.prefix)):08x}"
    os.environ.setdefault("VLLM_CACHE_ROOT", os.path.join(cache, "servemark", "vllm", environment))


def support_no_kernel(custom_ops: ModuleType) -> None:
    """vLLM's layers ask which kernels the GPU supports as they are imported, and the answers are in those libraries."""
    for name in list(vars(custom_ops)):
        if "_support" in name and callable(getattr(custom_ops, name)):
            setattr(custom_ops, name, lambda *arguments, **named: False)


def answer_as_nvml(nvml: ModuleType) -> None:
    memory = SimpleNamespace(total=MEMORY_BYTES, free=MEMORY_BYTES, used=0)
    vars(nvml).update(
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: 1,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetName=lambda handle: NAME,
        nvmlDeviceGetUUID=lambda handle: "GPU-emulated",
        nvmlDeviceGetCudaComputeCapability=lambda handle: CAPABILITY,
        nvmlDeviceGetMemoryInfo=lambda handle: memory,
    )
