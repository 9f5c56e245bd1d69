#!/usr/bin/env python3
"""Write transformers' logits for `engine check --reference`.

    pip install torch transformers
    scripts/reference_logits.py reference.json
    engine check --reference reference.json

Each prompt is continued greedily in f32. For every generated position the file holds the token, the f32
logits, and how far from them two other runs are: transformers' own bf16, and an emulation that rounds only
where our GPU does, or with --int8 where our int8 does. The file is large: do not commit it.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

import emulation

LOG = " ".join(f"Request {n} waited {n * 37 % 101} ms and got {n * 53 % 89} tokens." for n in range(40))
PROMPTS = [
    "The",
    "The capital of France is",
    'def fibonacci(n: int) -> int:\n    """Return the nth Fibonacci number."""\n',
    "Tea is 茶 in Chinese and чай in Russian. 🍵 Its history begins",
    "<|im_start|>user\nWhy does batching raise a server's throughput?<|im_end|>\n<|im_start|>assistant\n",
    f"{LOG}\nIn short, this log shows that",
]


def continue_greedily(model: Any, prompt: list[int], count: int) -> list[int]:
    tokens: list[int] = []
    inputs, cache = prompt, None
    for _ in range(count):
        output = model(torch.tensor([inputs]), past_key_values=cache, use_cache=True)
        tokens.append(int(output.logits[0, -1].argmax()))
        inputs, cache = tokens[-1:], output.past_key_values
    return tokens


def encode_prompts(model: str) -> list[list[int]]:
    tokenizer = AutoTokenizer.from_pretrained(model)
    return [tokenizer.encode(prompt) for prompt in PROMPTS]


def load(model: str, dtype: Any = torch.float32) -> Any:
    loaded = AutoModelForCausalLM.from_pretrained(model, dtype=dtype).requires_grad_(False)
    for layer in (module for module in loaded.modules() if isinstance(module, Conv1D)):
        # The same values, in the order that a CPU multiplies many times faster.
        layer.weight.data = layer.weight.data.T.contiguous().T
    return loaded


def logits_along(model: Any, prompt: list[int], tokens: list[int]) -> Any:
    """The logits that precede each of `tokens`."""
    inputs = torch.tensor([prompt + tokens[:-1]])
    return model(inputs, logits_to_keep=len(tokens)).logits[0].double()


def cases(name: str, f32: Any, texts: list[tuple[list[int], list[int]]], int8: bool) -> list[dict[str, Any]]:
    """The reference for each prompt and the tokens that follow it."""
    exact = [logits_along(f32, *text) for text in texts]

    def errors(model: Any) -> list[Any]:
        return [(logits - logits_along(model, *text)).abs().amax(dim=1) for logits, text in zip(exact, texts)]

    bf16 = errors(rounded := load(name, torch.bfloat16))
    if not all(
        torch.equal(a, b.float()) for a, b in zip(f32.parameters(), rounded.parameters(), strict=True)
    ):
        # At some positions, bf16 arithmetic happens to cancel the error of rounding the weights.
        bf16 = list(map(torch.maximum, bf16, errors(rounded.float())))
    del rounded
    columns = {"bf16_error": bf16}
    columns["emulated_error"] = errors((emulation.like_int8 if int8 else emulation.like_the_gpu)(load(name)))
    if hasattr(f32.config, "num_experts_per_tok"):
        columns["cache_error"] = errors(emulation.with_an_f16_cache(load(name)))

    def step(text: int, index: int) -> dict[str, Any]:
        own = {key: float(column[text][index]) for key, column in columns.items()}
        return {
            "token": texts[text][1][index],
            "logits": exact[text][index].round(decimals=5).tolist(),
            **own,
        }

    return [
        {"prompt": prompt, "steps": [step(text, index) for index in range(len(tokens))]}
        for text, (prompt, tokens) in enumerate(texts)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate for each prompt")
    parser.add_argument("--int8", action="store_true", help="for engine check --quantization int8")
    args = parser.parse_args()
    f32 = load(args.model)
    texts = [(prompt, continue_greedily(f32, prompt, args.tokens)) for prompt in encode_prompts(args.model)]
    args.output.write_text(json.dumps({"cases": cases(args.model, f32, texts, args.int8)}))


if __name__ == "__main__":
    main()
