"""The worker of the V1 engine, which is vLLM's default from 0.8 on."""

from __future__ import annotations

from typing import Any

from vllm.v1 import outputs
from vllm.v1.core.sched import output as scheduler_output
from vllm.v1.worker import worker_base

from . import handshake, kv_cache, support
from .device import Device, wait_until
from .tokens import Vocabulary
from .v1_batch import Batch
from .v1_output import AsyncOutput, PendingOutput, runner_output

# From 0.11.1 on, sampling is a call of its own, so that a grammar's mask is made while the GPU runs.
SAMPLES_APART = hasattr(scheduler_output, "GrammarOutput")


class Worker(worker_base.WorkerBase):  # type: ignore[misc]
    def init_device(self) -> None:
        self.gpu = Device()
        self.is_async = AsyncOutput is not object and self.vllm_config.scheduler_config.async_scheduling

    def load_model(self, **options: Any) -> None:
        with support.must_fit():
            self.batch = Batch(Vocabulary.of_model(self.vllm_config.model_config))
        handshake.report_loaded()

    def execute_model(self, scheduled: Any) -> Any:
        with support.must_fit():
            self.batch.update(scheduled)
            if not scheduled.total_num_scheduled_tokens:
                return outputs.EMPTY_MODEL_RUNNER_OUTPUT
            self.step = (scheduled, self.gpu.launch(scheduled.total_num_scheduled_tokens))
        return None if SAMPLES_APART else self.sample_tokens(scheduled)

    def sample_tokens(self, grammar: Any) -> Any:
        with support.must_fit():
            scheduled, ends = self.step
            sampled = self.batch.sample(scheduled, grammar)
            output = runner_output(self.batch, list(scheduled.num_scheduled_tokens), sampled)
            if self.is_async:
                return PendingOutput(output, ends)
        wait_until(ends)
        return output

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def get_kv_cache_spec(self) -> dict[str, Any]:
        return {kv_cache.LAYER: kv_cache.layer_spec(self.vllm_config)}

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        return {kv_cache.LAYER: kv_cache.layer_config(self.vllm_config)}

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return kv_cache.layouts()

    def determine_available_memory(self) -> int:
        return kv_cache.memory_bytes(self.vllm_config)

    def compile_or_warm_up_model(self) -> Any:
        # Releases have wanted nothing back, then the seconds that it took, and then a tuple of them.
        times = getattr(worker_base, "CompilationTimes", None)
        return 0.0 if times is None else times(0.0, 0.0)

    def do_nothing(self, *arguments: Any, **named: Any) -> None:
        """Answers the calls that only move or free a real GPU's memory."""

    initialize_from_config = do_nothing
    initialize_cache = do_nothing
    update_max_model_len = do_nothing
    reset_mm_cache = do_nothing
    reset_encoder_cache = do_nothing
    synchronize_device = do_nothing
    get_kv_connector_handshake_metadata = do_nothing
    take_draft_token_ids = do_nothing
