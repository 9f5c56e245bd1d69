"""Makes up tokens. Each is a function of its prompt and its position, so every release and batch gives one reply."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

# A reply that may end does so after a number of tokens in this range.
REPLY_TOKENS = range(32, 513)
# The end of a prompt decides its reply, since hashing all of a long one would cost the host time.
PROMPT_TAIL = 64
MAX_WORDS = 4096
# Under a grammar, one token in so many closes a string, a list or an object if it may.
CLOSES_EVERY = 4
MASK_64 = (1 << 64) - 1


def mix(seed: int, position: int) -> int:
    """The finaliser of SplitMix64."""
    bits = (seed + (position + 1) * 0x9E3779B97F4A7C15) & MASK_64
    bits = ((bits ^ bits >> 30) * 0xBF58476D1CE4E5B9) & MASK_64
    bits = ((bits ^ bits >> 27) * 0x94D049BB133111EB) & MASK_64
    return bits ^ bits >> 31


def seed_of(prompt: Sequence[int], params: Any) -> int:
    # Python does not randomise the hash of integers.
    return hash((*prompt[-PROMPT_TAIL:], len(prompt), params.seed or 0))


class Vocabulary:
    """The tokens that replies are made of: whole words, and under a grammar single characters."""

    def __init__(self, ids: dict[str, int], eos: int | None) -> None:
        def matching(pattern: str) -> list[int]:
            matches = re.compile(pattern).fullmatch
            return sorted(token for text, token in ids.items() if matches(text))

        self.eos = eos
        self.size = max(ids.values()) + 1
        self.characters = matching("[!-~]")
        self.closers = matching(r'["\]},]')
        self.words = matching("[Ġ▁ ][a-z]{3,}")[:MAX_WORDS] or self.characters

    @classmethod
    def of_model(cls, model_config: Any) -> Vocabulary:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(
            model_config.tokenizer,
            revision=model_config.tokenizer_revision,
            trust_remote_code=model_config.trust_remote_code,
        )
        return cls(tokenizer.get_vocab(), tokenizer.eos_token_id)

    def next_token(self, seed: int, position: int, params: Any, allows: Callable[[int], bool] | None) -> int:
        """The token at this `position` of a reply. `allows` is the mask of its grammar, if it has one."""
        draw = mix(seed, position)
        may_end = not params.ignore_eos and position >= params.min_tokens
        if allows is not None:
            return self.within_grammar(draw, allows, may_end)
        listed: list[int] | None = getattr(params, "allowed_token_ids", None)
        if listed:
            return listed[draw % len(listed)]
        if may_end and self.eos is not None and position >= REPLY_TOKENS[seed % len(REPLY_TOKENS)]:
            return self.eos
        if position < params.min_tokens:
            stops = params.stop_token_ids or ()
            return first_allowed(self.words, draw, lambda token: token not in stops) or self.words[0]
        return self.words[draw % len(self.words)]

    def within_grammar(self, draw: int, allows: Callable[[int], bool], may_end: bool) -> int:
        if may_end and self.eos is not None and allows(self.eos):
            return self.eos
        groups: list[Sequence[int]] = [self.characters, range(self.size)]
        if draw % CLOSES_EVERY == 0:
            groups.insert(0, self.closers)
        for group in groups:
            token = first_allowed(group, draw // CLOSES_EVERY, allows)
            if token is not None:
                return token
        # A real sampler also gives some token when a mask allows none.
        return self.eos or 0

    def top_logprobs(self, token: int, count: int) -> list[tuple[int, float]]:
        """The `count` likeliest tokens with their log-probabilities, of which `token` is the first."""
        others = [word for word in self.words[:count] if word != token]
        return [(one, -0.5 - 2.0 * rank) for rank, one in enumerate([token, *others][:count])]


def first_allowed(tokens: Sequence[int], start: int, allows: Callable[[int], bool]) -> int | None:
    """Goes round `tokens` once, from the place `start`."""
    for step in range(len(tokens)):
        token = tokens[(start + step) % len(tokens)]
        if allows(token):
            return token
    return None
