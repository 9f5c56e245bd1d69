"""Reads the V1 scheduler's output, and makes up a token for each request that has reached the end of its text."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from . import support
from .tokens import Vocabulary, seed_of


@dataclass
class Request:
    params: Any
    seed: int
    prompt_tokens: int
    output_tokens: int
    computed_tokens: int


class Batch:
    """The requests that the worker has been told of, and that have not finished."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.requests: dict[str, Request] = {}

    def update(self, scheduled: Any) -> None:
        for req_id in scheduled.finished_req_ids:
            self.requests.pop(req_id, None)
        for new in scheduled.scheduled_new_reqs:
            self.requests[new.req_id] = new_request(new)
        cached = scheduled.scheduled_cached_reqs
        for req_id, computed in computed_tokens(cached):
            self.requests[req_id].computed_tokens = computed
        # From 0.11.1 on, the scheduler says how many tokens it has kept, which after a preemption may be fewer.
        for place, kept in enumerate(getattr(cached, "num_output_tokens", ())):
            self.requests[cached.req_ids[place]].output_tokens = kept

    def sample(self, scheduled: Any, grammar: Any) -> list[list[int]]:
        """The new tokens of each scheduled request, in the order of `num_scheduled_tokens`."""
        masks = grammar_masks(grammar)
        sampled: list[list[int]] = []
        for req_id, tokens in scheduled.num_scheduled_tokens.items():
            request = self.requests[req_id]
            position = request.output_tokens
            if request.computed_tokens + tokens < request.prompt_tokens + position:
                sampled.append([])
                continue
            sampled.append(
                [self.vocabulary.next_token(request.seed, position, request.params, masks.get(req_id))]
            )
            request.output_tokens += 1
        return sampled


def new_request(new: Any) -> Request:
    support.check_request(new.sampling_params)
    prompt = new.prompt_token_ids
    # With the second model runner, a preempted request comes back as a new one, with its output so far.
    known = getattr(new, "prefill_token_ids", None) or prompt
    return Request(
        params=new.sampling_params,
        seed=seed_of(prompt, new.sampling_params),
        prompt_tokens=len(prompt),
        output_tokens=len(known) - len(prompt),
        computed_tokens=new.num_computed_tokens,
    )


def computed_tokens(cached: Any) -> Iterable[tuple[str, int]]:
    # Up to 0.9.1 there is an object for each request, and after that one object of lists.
    if isinstance(cached, list):
        return [(request.req_id, request.num_computed_tokens) for request in cached]
    return [(req_id, cached.num_computed_tokens[place]) for place, req_id in enumerate(cached.req_ids)]


def grammar_masks(grammar: Any) -> dict[str, Callable[[int], bool]]:
    """`grammar` is the scheduler's output up to 0.11.0, and a GrammarOutput or None after that."""
    if grammar is None or grammar.grammar_bitmask is None:
        return {}
    ids = grammar.structured_output_request_ids
    if not isinstance(ids, dict):
        rows = {req_id: row for row, req_id in enumerate(ids)}
    elif len(grammar.grammar_bitmask) == len(ids):
        # From 0.9 on, the mask has rows for these requests only, in the order of their places in the batch.
        rows = {req_id: row for row, req_id in enumerate(sorted(ids, key=ids.__getitem__))}
    else:
        rows = ids
    return {req_id: bit_test(grammar.grammar_bitmask[row]) for req_id, row in rows.items()}


def bit_test(row: Any) -> Callable[[int], bool]:
    bits = row.tobytes()
    return lambda token: token >> 3 < len(bits) and bool(bits[token >> 3] >> (token & 7) & 1)
