#!/usr/bin/env python3
"""Compare each architecture, and beam search, with transformers.

    pip install torch transformers
    scripts/check_models.py                    # tiny random checkpoints, made here
    scripts/check_models.py --model NAME|DIR   # a real one

Each model must pass `engine check --reference`. Beam search must return what transformers' does with
the same weights. Where it does not, that must be a near tie: transformers must return our beams too, once a
little noise is added to its log-probabilities. Exit 1: something differs.
"""

import argparse
import itertools
import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

import reference_logits
import servers

VOCABULARY = 300
SIZES = {"hidden_size": 96, "num_hidden_layers": 3, "num_attention_heads": 6, "max_position_embeddings": 512}
LLAMA = {**SIZES, "intermediate_size": 200, "num_key_value_heads": 2}
STRETCH = {"factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    **STRETCH,
}
TINY: dict[str, tuple[str, dict[str, Any]]] = {
    "llama2": ("llama", {**LLAMA, "num_key_value_heads": 6}),
    "llama2-linear": ("llama", {**LLAMA, "rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
    "llama2-dynamic": ("llama", {**LLAMA, "rope_scaling": {"rope_type": "dynamic", "factor": 4.0}}),
    "llama3": ("llama", {**LLAMA, "rope_scaling": LLAMA3}),
    "llama-biased": ("llama", {**LLAMA, "attention_bias": True, "mlp_bias": True}),
    # The heads of Llama 3 8B, since the GPU's attention is compiled for each head size.
    "llama3-wide": ("llama", {**LLAMA, "num_attention_heads": 8, "head_dim": 128}),
    "qwen2": ("qwen2", {**LLAMA, "tie_word_embeddings": True}),
    "qwen2-yarn": ("qwen2", {**LLAMA, "rope_scaling": {"rope_type": "yarn", **STRETCH}}),
    "gpt2": ("gpt2", SIZES),
    "opt": ("opt", {**SIZES, "ffn_dim": 200}),
    "opt-350m": ("opt", {**SIZES, "ffn_dim": 200, "word_embed_proj_dim": 48, "do_layer_norm_before": False}),
}
BEAM_TOKENS = 12
# About what rounding does to a log-probability: of our KV cache, and on a GPU of each GEMM's input too.
NOISE, NOISY_TRIES = {"cpu": 0.003, "cuda": 0.03}, 100


def tiny_checkpoint(name: str, folder: Path) -> None:
    """Every weight is random, biases and norms too, and large enough for attention to matter."""
    family, settings = TINY[name]
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(family, **tokens, **settings)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        parameter.data = parameter.data + torch.randn_like(parameter) * 0.15
    model.to(torch.bfloat16).save_pretrained(folder)
    words = {"type": "WordLevel", "vocab": {str(i): i for i in range(VOCABULARY)}, "unk_token": "0"}
    (folder / "tokenizer.json").write_text(json.dumps({"model": words}))


def their_beams(model: Any, prompt: list[int], width: int, penalty: float, stop: int, noise: float) -> Any:
    inputs = torch.tensor([prompt])
    found = model.generate(
        inputs,
        attention_mask=torch.ones_like(inputs),
        logits_processor=[lambda _, scores: scores + noise * torch.randn_like(scores)],
        num_beams=width,
        num_return_sequences=width,
        length_penalty=penalty,
        max_new_tokens=BEAM_TOKENS,
        eos_token_id=stop,
        pad_token_id=stop,
    )
    return [
        reply[: reply.index(stop) + 1] if stop in reply else reply
        for reply in found[:, len(prompt) :].tolist()
    ]


def beam_searches(
    model: Any, server: servers.Server, prompts: list[list[int]], noise: float
) -> Iterator[str]:
    for matrix in (parameter for parameter in model.parameters() if parameter.dim() == 2):
        matrix.data = matrix.data.bfloat16().float()
    for prompt, (width, penalty) in itertools.product(prompts, [(2, 1.0), (4, 0.0), (5, 2.0)]):
        # A token that the search is likely to meet ends a beam, so that beams of several lengths compete.
        stop = reference_logits.continue_greedily(model, prompt, 5)[-1]
        body = {"prompt": prompt, "max_tokens": BEAM_TOKENS, "stop_token_ids": [stop], "ignore_eos": True}
        search = {"use_beam_search": True, "n": width, "length_penalty": penalty, "return_token_ids": True}
        ours = [choice["token_ids"] for choice in server.complete(body | search)["choices"]]
        if ours == their_beams(model, prompt, width, penalty, stop, 0):
            yield "identical"
        else:
            noisy = (their_beams(model, prompt, width, penalty, stop, noise) for _ in range(NOISY_TRIES))
            yield "near ties" if ours in noisy else "different"


def check(args: argparse.Namespace, name: str, model: str, prompts: list[list[int]], scratch: Path) -> bool:
    f32 = reference_logits.write(model, prompts, 32, scratch / "reference.json")
    engine, flags = args.bin / "engine", ["--model", model, "--device", args.device]
    report = servers.output_of([engine, "check", *flags, "--reference", scratch / "reference.json"], (0, 1))
    with servers.serving([engine, "serve", *flags]) as server, torch.no_grad():
        beams = list(beam_searches(f32, server, prompts[1:3], NOISE[args.device]))
    counts = ", ".join(
        f"{beams.count(outcome)} {outcome}" for outcome in ("identical", "near ties", "different")
    )
    print(f"{name}\n{report}beam searches: {counts}\n", flush=True)
    return "MISMATCH" not in report and "different" not in beams


def run(args: argparse.Namespace) -> bool:
    transformers.logging.disable_progress_bar()
    draws, passed = random.Random(0), True
    for name in args.model or TINY:
        with tempfile.TemporaryDirectory() as scratch:
            if args.model:
                model, prompts = name, reference_logits.encode_prompts(name)
            else:
                tiny_checkpoint(name, Path(scratch))
                model, prompts = scratch, [draws.choices(range(3, VOCABULARY), k=n) for n in (1, 9, 40, 300)]
            passed &= check(args, name, model, prompts, Path(scratch))
    return passed


if __name__ == "__main__":
    flags = servers.parser(__doc__)
    flags.add_argument("--model", action="append", help="may be repeated")
    flags.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    servers.main(flags, run)
