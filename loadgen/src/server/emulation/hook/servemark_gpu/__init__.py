"""Gives a real vLLM an emulated GPU, without changing a file of it.

vLLM is shown an NVIDIA GPU, so it picks its own CUDA platform with that platform's defaults. Its GPU worker is then
replaced by one that waits for a stated time and makes up tokens. Everything above the worker is vLLM's own code.

    platforms   the GPU that vLLM sees, and the kernels that it does not load
    support     the flags, models and requests that are refused
    v0_worker   the worker of the V0 engine, from 0.4.1 to 0.10
    v1_worker   the worker of the V1 engine, from 0.8 on. Its eras are in v1_batch, v1_output and kv_cache

An era is recognised by what vLLM defines and never by its version, since a checkout has no reliable one. Nothing
happens in a Python process until it imports vLLM.
"""

from __future__ import annotations

import importlib
from types import ModuleType

from . import imports, platforms, support

WORKERS = {"vllm.worker.worker": "v0_worker", "vllm.v1.worker.gpu_worker": "v1_worker"}


def install() -> None:
    platforms.install()
    imports.after("vllm.engine.arg_utils", support.check_engine_arguments)
    imports.after("vllm.v1.engine.core", support.guard_engine_core)
    for name in WORKERS:
        imports.replace(name, fill_worker_module)


def fill_worker_module(module: ModuleType) -> None:
    with support.must_fit():
        ours = importlib.import_module(f"{__name__}.{WORKERS[module.__name__]}")
    vars(module)["Worker"] = ours.Worker
