"""The worker of the V0 engine, which vLLM had up to 0.10, and by default up to 0.7."""

from __future__ import annotations

import importlib
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from vllm import sequence

from . import handshake, support
from .device import Device, kv_cache_blocks, wait_until
from .tokens import Vocabulary, seed_of

# vLLM 0.4.3 renamed the first of these, and 0.6.0 moved the second.
GroupOutput = getattr(sequence, "CompletionSequenceGroupOutput", None) or sequence.SequenceGroupOutput
SamplerOutput = (
    getattr(sequence, "SamplerOutput", None)
    or importlib.import_module("vllm.model_executor.layers.sampler").SamplerOutput
)


class Worker:
    def __init__(self, **arguments: Any) -> None:
        # From 0.6.4 on, the configurations come in one object.
        configs = vars(arguments["vllm_config"]) if "vllm_config" in arguments else arguments
        self.model_config = configs["model_config"]
        self.cache_config = configs["cache_config"]
        self.gpu = Device()

    def init_device(self) -> None:
        # Logits processors get a tensor on the CPU, and OpenMP's threads would spin after each call.
        torch.set_num_threads(1)

    def load_model(self) -> None:
        with support.must_fit():
            self.vocabulary = Vocabulary.of_model(self.model_config)
        handshake.report_loaded()

    def determine_num_available_blocks(self) -> tuple[int, int]:
        blocks = kv_cache_blocks(self.cache_config.block_size, self.model_config.max_model_len)
        # The second number is that of the blocks to swap to, which vLLM needs for requests with several choices.
        return blocks, blocks // 4

    def initialize_cache(self, num_gpu_blocks: int, num_cpu_blocks: int) -> None:
        self.cache_config.num_gpu_blocks = num_gpu_blocks
        self.cache_config.num_cpu_blocks = num_cpu_blocks

    def list_loras(self) -> set[int]:
        return set()

    def execute_model(self, execute_model_req: Any = None, **arguments: Any) -> Any:
        if "seq_group_metadata_list" in arguments:
            # vLLM 0.4.1 passes the batch by itself.
            return [self.step(arguments["seq_group_metadata_list"], None)]
        if execute_model_req is None or not execute_model_req.seq_group_metadata_list:
            return []
        callback = getattr(execute_model_req, "async_callback", None)
        return [self.step(execute_model_req.seq_group_metadata_list, callback)]

    def step(self, groups: list[Any], process_last_outputs: Callable[[], None] | None) -> Any:
        with support.must_fit():
            ends = self.gpu.launch(sum(self.new_tokens(group) for group in groups))
            output = SamplerOutput(outputs=[GroupOutput(self.sample(group), None) for group in groups])
        # The real worker also makes this call between its launch and its wait.
        if process_last_outputs is not None:
            process_last_outputs()
        wait_until(ends)
        return output

    def new_tokens(self, group: Any) -> int:
        """The tokens that the GPU computes for a group, which leaves out those in the prefix cache."""
        if not group.is_prompt:
            return len(group.seq_data)
        support.check_request(group.sampling_params)
        computed = next(iter(group.seq_data.values())).get_num_computed_tokens()
        cached = len(group.computed_block_nums or ()) * self.cache_config.block_size
        return max(1, int(computed + group.token_chunk_size - max(computed, cached)))

    def sample(self, group: Any) -> list[Any]:
        params = group.sampling_params
        samples = []
        for seq_id, data in group.seq_data.items():
            # A chunk of a prompt that is not its last yields no token.
            if not getattr(group, "do_sample", True):
                continue
            seed = seed_of(data.prompt_token_ids, params)
            token = self.vocabulary.next_token(seed, data.get_output_len(), params, self.mask(params, data))
            top = self.vocabulary.top_logprobs(token, params.logprobs or 1)
            # Up to 0.6.3, the engine forks a request's choices from the samples of its prompt.
            forks = group.is_prompt and len(group.seq_data) == 1
            for _ in range((getattr(params, "best_of", None) or params.n) if forks else 1):
                logprobs = {one: sequence.Logprob(value, rank) for rank, (one, value) in enumerate(top, 1)}
                samples.append(sequence.SequenceOutput(seq_id, token, logprobs))
        return samples

    def mask(self, params: Any, data: Any) -> Callable[[int], bool] | None:
        """Runs the request's logits processors, which is how V0 applies a grammar."""
        if not params.logits_processors:
            return None
        logits = torch.zeros(self.model_config.get_vocab_size())
        for processor in params.logits_processors:
            if len(inspect.signature(processor).parameters) == 3:
                logits = processor(data.prompt_token_ids, data.output_token_ids, logits)
            else:
                logits = processor(data.output_token_ids, logits)
        allowed = logits.numpy() > -math.inf
        if allowed.all():
            return None
        return lambda token: token < len(allowed) and bool(allowed[token])
