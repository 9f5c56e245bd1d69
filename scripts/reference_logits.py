#!/usr/bin/env python3
"""Write transformers' logits for `engine check --reference`.

    pip install torch transformers
    scripts/reference_logits.py reference.json
    engine check --reference reference.json

Each prompt is continued greedily in f32. For every generated position the file holds the token, the f32
logits, and the furthest that transformers' own bf16 logits are from them. If the checkpoint is not in bf16,
that is at least what rounding its weights alone does. The file is large: do not commit it.
"""

import argparse
import copy
import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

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


def reference_case(f32: Any, rounded: list[Any], prompt: list[int], count: int) -> dict[str, Any]:
    tokens = continue_greedily(f32, prompt, count)
    inputs = torch.tensor([prompt + tokens[:-1]])
    exact, *rough = (model(inputs, logits_to_keep=count).logits[0].double() for model in (f32, *rounded))
    errors = (exact - torch.stack(rough)).abs().amax(dim=(0, 2))
    steps = [
        {"token": token, "logits": logits.round(decimals=5).tolist(), "bf16_error": float(error)}
        for token, logits, error in zip(tokens, exact, errors, strict=True)
    ]
    return {"prompt": prompt, "steps": steps}


def encode_prompts(model: str) -> list[list[int]]:
    tokenizer = AutoTokenizer.from_pretrained(model)
    return [tokenizer.encode(prompt) for prompt in PROMPTS]


def write(model: str, prompts: list[list[int]], count: int, output: Path) -> Any:
    """Returns the model in f32."""
    f32, bf16 = (
        AutoModelForCausalLM.from_pretrained(model, dtype=dtype) for dtype in (torch.float32, torch.bfloat16)
    )
    # At some positions, bf16 arithmetic happens to cancel the error of rounding the weights.
    exact = all(torch.equal(a, b.float()) for a, b in zip(f32.parameters(), bf16.parameters(), strict=True))
    rounded = [bf16] if exact else [bf16, copy.deepcopy(bf16).float()]
    for layer in (module for module in bf16.modules() if isinstance(module, Conv1D)):
        # The same values, in the order that a CPU multiplies many times faster.
        layer.weight.data = layer.weight.data.T.contiguous().T
    with torch.inference_mode():
        cases = [reference_case(f32, rounded, prompt, count) for prompt in prompts]
    output.write_text(json.dumps({"cases": cases}))
    return f32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate for each prompt")
    args = parser.parse_args()
    write(args.model, encode_prompts(args.model), args.tokens, args.output)


if __name__ == "__main__":
    main()
