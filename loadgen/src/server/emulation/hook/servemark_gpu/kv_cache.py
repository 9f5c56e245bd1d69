"""Describes the KV cache to the V1 engine. Layers that are alike share their blocks, so one layer stands for all."""

from __future__ import annotations

import inspect
from typing import Any

from vllm.v1 import kv_cache_interface

from .device import kv_cache_blocks

LAYER = "model.layers.0.self_attn.attn"
DEFAULT_BLOCK_SIZE = 16


def layer_spec(config: Any) -> Any:
    # The newest releases have one class for every kind of attention.
    spec = getattr(kv_cache_interface, "FullAttentionSpec", None) or kv_cache_interface.AttentionSpec
    known = {
        "block_size": config.cache_config.block_size or DEFAULT_BLOCK_SIZE,
        "num_kv_heads": config.model_config.get_num_kv_heads(config.parallel_config),
        "head_size": config.model_config.get_head_size(),
        "dtype": config.model_config.dtype,
        "use_mla": False,
    }
    taken = inspect.signature(spec).parameters
    return spec(**{name: value for name, value in known.items() if name in taken})


def layer_config(config: Any) -> Any:
    """The newest releases ask for a layer's manager together with its spec."""
    from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager

    return FullAttentionManager.layer_config(layer_spec(config))


def layouts() -> list[str]:
    from vllm.v1.attention.backends.utils import get_supported_kv_cache_layouts

    return [layout.name for layout in get_supported_kv_cache_layouts([])]


def memory_bytes(config: Any) -> int:
    spec = layer_spec(config)
    return int(spec.page_size_bytes * kv_cache_blocks(spec.block_size, config.model_config.max_model_len))
