"""The emulated GPU's clock and memory."""

from __future__ import annotations

import time

from . import handshake

# Every release gets a KV cache of one size, which is about what a 7B model has on 80 GB.
KV_CACHE_TOKENS = 131_072


class Device:
    """Runs steps one after another, as a CUDA stream does. The host goes on until it waits for one."""

    def __init__(self) -> None:
        costs = handshake.costs()
        self.step_s = costs["step_ms"] / 1e3
        self.token_s = costs["token_us"] / 1e6
        self.busy_until = 0.0

    def launch(self, tokens: int) -> float:
        """Queues a step over so many tokens, and returns the time at which it will end."""
        begins = max(time.monotonic(), self.busy_until)
        self.busy_until = begins + self.step_s + tokens * self.token_s
        return self.busy_until


def wait_until(moment: float) -> None:
    """Sleeps and never spins, so that the server's CPU time is that of its host code alone."""
    left = moment - time.monotonic()
    if left > 0:
        time.sleep(left)


def kv_cache_blocks(block_size: int, max_model_len: int) -> int:
    return max(KV_CACHE_TOKENS, 2 * max_model_len) // block_size
