"""Makes a transformers model in f32 round its numbers where the engine does, and nowhere else."""

from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.pytorch_utils import Conv1D

# In int8, this many weights of a row share a scale.
GROUP = 64


def bf16(values: Any) -> Any:
    return values.bfloat16().float()


def with_an_f16_cache(model: Any, queries_too: bool = False) -> Any:
    def attention(module: Any, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        query, key, value = (
            query.half().float() if queries_too else query,
            key.half().float(),
            value.half().float(),
        )
        return sdpa_attention_forward(module, query, key, value, *args, **kwargs)

    name = "f16_attention" if queries_too else "f16_cache"
    transformers.AttentionInterface.register(name, attention)
    transformers.AttentionMaskInterface.register(name, sdpa_mask)
    model.set_attn_implementation(name)
    return model


def is_router(name: str) -> bool:
    return name.removesuffix(".weight").endswith((".gate", ".router", "shared_expert_gate"))


def like_the_gpu(model: Any) -> Any:
    """Weights and the input of every GEMM are bf16, and so are the gate and up projections of a dense MLP."""
    for matrix in (parameter for parameter in model.parameters() if parameter.dim() >= 2):
        matrix.data = bf16(matrix.data)
    for name, module in model.named_modules():
        if isinstance(module, (torch.nn.Linear, Conv1D)) or is_router(name) or name.endswith(".experts"):
            module.register_forward_pre_hook(lambda _, inputs: (bf16(inputs[0]), *inputs[1:]))
        # A hook cannot reach the input of an expert's down projection, so its activation is rounded instead.
        if name.endswith(("mlp.gate_proj", "mlp.up_proj", "experts.act_fn")):
            module.register_forward_hook(lambda _module, _inputs, output: bf16(output))
    return with_an_f16_cache(model, queries_too=True)


def quantised(matrix: Any) -> Any:
    width = matrix.shape[-1]
    groups = torch.nn.functional.pad(matrix, (0, -width % GROUP)).unflatten(-1, (-1, GROUP))
    scales = groups.abs().amax(dim=-1, keepdim=True).clamp(min=1e-30) / 127
    return ((groups / scales).round() * scales).flatten(-2)[..., :width].contiguous()


def like_int8(model: Any) -> Any:
    """Every matrix but a router's has 8 bits. The 16 bits of the inputs are taken as exact."""
    transposed = {f"{name}.weight" for name, module in model.named_modules() if isinstance(module, Conv1D)}
    for name, matrix in model.named_parameters():
        if matrix.dim() >= 2 and not is_router(name):
            matrix.data = quantised(matrix.data.T).T if name in transposed else quantised(matrix.data)
    return with_an_f16_cache(model)
