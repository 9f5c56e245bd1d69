"""Builds what a V1 worker returns, in the shape that this release of vLLM gives it."""

from __future__ import annotations

import dataclasses
from typing import Any

from vllm.v1 import outputs

from .device import wait_until
from .v1_batch import Batch

FIELDS = {field.name for field in dataclasses.fields(outputs.ModelRunnerOutput)}
LOGPROBS_ARE_ARRAYS = "ndarray" in str(outputs.LogprobsLists.__annotations__["logprobs"])
# vLLM 0.10.2 added this class, for asynchronous scheduling.
AsyncOutput: Any = getattr(outputs, "AsyncModelRunnerOutput", object)


class PendingOutput(AsyncOutput):  # type: ignore[misc]
    """The output of a step that the device may still be running."""

    def __init__(self, output: Any, ends: float) -> None:
        self.output = output
        self.ends = ends

    def get_output(self) -> Any:
        wait_until(self.ends)
        return self.output

    def get_kv_connector_output(self) -> None:
        return None


def runner_output(batch: Batch, req_ids: list[str], sampled: list[list[int]]) -> Any:
    """A release takes those of these fields that it has. One that needs any other fails here, and is refused."""
    known = {
        "req_ids": req_ids,
        "sampled_token_ids": sampled,
        "logprobs": logprobs(batch, req_ids, sampled),
        "prompt_logprobs_dict": {},
        "spec_token_ids": None,
        "pooler_output": [],
    }
    if "req_id_to_index" in FIELDS:
        known["req_id_to_index"] = {req_id: place for place, req_id in enumerate(req_ids)}
    return outputs.ModelRunnerOutput(**{name: value for name, value in known.items() if name in FIELDS})


def logprobs(batch: Batch, req_ids: list[str], sampled: list[list[int]]) -> Any:
    """As from the real sampler, each request gets a row if any asks: its token, and then the likeliest ones."""
    asked = [batch.requests[req_id].params.logprobs for req_id in req_ids]
    count = max((count for count in asked if count is not None), default=None)
    if count is None:
        return None
    rows = []
    for tokens in sampled:
        top = batch.vocabulary.top_logprobs(tokens[0] if tokens else 0, max(count, 1))
        rows.append(top[:1] + top[:count])
    ids = [[token for token, _ in row] for row in rows]
    values = [[value for _, value in row] for row in rows]
    ranks = [1] * len(rows)
    if LOGPROBS_ARE_ARRAYS:
        import numpy as np

        return outputs.LogprobsLists(np.array(ids, np.int32), np.array(values, np.float32), np.array(ranks))
    return outputs.LogprobsLists(ids, values, ranks)
