"""What cannot be emulated. Each such thing is refused by name, so that it never yields a false figure."""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NoReturn

from .handshake import refuse

# Each engine argument that needs more than one plain worker, with the values at which it is off.
ARGUMENTS: dict[str, tuple[object, ...]] = {
    "tensor_parallel_size": (1,),
    "pipeline_parallel_size": (1,),
    "data_parallel_size": (1,),
    "num_scheduler_steps": (1,),
    "distributed_executor_backend": ("uni", "mp"),
    "worker_use_ray": (False,),
    "worker_cls": ("auto",),
    "enable_lora": (False,),
    "enable_prompt_adapter": (False,),
    "enable_prompt_embeds": (False,),
    "enable_sleep_mode": (False,),
    "speculative_model": (),
    "speculative_config": (),
    "kv_transfer_config": (),
    "kv_offloading_size": (),
    "logits_processors": ([],),
}
# Each property of a model's configuration that marks a model whose worker or KV cache is of another kind.
MODELS = {
    "embedding_mode": "a pooling model",
    "pooler_config": "a pooling model",
    "is_encoder_decoder": "an encoder-decoder model",
    "is_encoder_decoder_model": "an encoder-decoder model",
    "is_multimodal_model": "a multimodal model",
    "is_hybrid": "a model with Mamba or linear attention",
    "is_attention_free": "a model with Mamba or linear attention",
    "is_diffusion": "a diffusion model",
}
SAMPLING_PARAMETERS = ("use_beam_search", "bad_words", "logprob_token_ids")


def cannot_emulate(what: str, fix: str) -> NoReturn:
    refuse(f"cannot emulate {what}; {fix}")


def does_not_fit(why: str) -> NoReturn:
    version = getattr(sys.modules.get("vllm"), "__version__", "of an unknown version")
    refuse(f"does not fit vLLM {version} ({why}); docs/emulation.md lists the releases that it serves on")


@contextmanager
def must_fit(passing: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Takes an exception for a sign that vLLM's contract with its worker has moved, unless it is of a `passing` type."""
    try:
        yield
    except passing:
        raise
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        does_not_fit(f"{type(error).__name__}: {error}")


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Guards a step of vLLM's start. It raises ValueError and OSError for the user's own mistakes."""

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        with must_fit(passing=(ValueError, OSError)):
            return function(*arguments, **named)

    return call


def guard_engine_core(core: ModuleType) -> None:
    with must_fit():
        core.EngineCore.__init__ = guarded(core.EngineCore.__init__)


def check_engine_arguments(arg_utils: ModuleType) -> None:
    """Makes vLLM check its flags and its model against the emulator when it builds its configuration."""
    with must_fit():
        create = guarded(arg_utils.EngineArgs.create_engine_config)

    @functools.wraps(create)
    def create_checked(arguments: Any, *others: Any, **named: Any) -> Any:
        check_arguments(arguments)
        config = create(arguments, *others, **named)
        with must_fit():
            check_config(config)
        return config

    arg_utils.EngineArgs.create_engine_config = create_checked


def check_arguments(arguments: Any) -> None:
    for name, off in ARGUMENTS.items():
        value = getattr(arguments, name, None)
        if value is not None and value not in off:
            cannot_emulate("--" + name.replace("_", "-"), "leave it out of the server's command")


def check_config(config: Any) -> None:
    device = config.device_config.device_type
    if device != "cuda":
        cannot_emulate(
            f"a GPU for a vLLM that runs on {device!r}", "install vLLM's own wheel, which is for CUDA"
        )
    model = config.model_config
    for name, what in MODELS.items():
        if getattr(model, name, None):
            cannot_emulate(what, "serve a text model with full attention")
    if model.get_sliding_window():
        cannot_emulate("sliding-window attention", "add --disable-sliding-window, or serve another model")


def check_request(params: Any) -> None:
    """`params` are a request's SamplingParams."""
    asked = [name for name in SAMPLING_PARAMETERS if getattr(params, name, None)]
    if params.prompt_logprobs is not None:
        asked.append("prompt_logprobs")
    if params.logprobs == -1:
        asked.append("logprobs of the whole vocabulary")
    if asked:
        cannot_emulate(f"a request with {asked[0]}", "leave that out of the requests")
