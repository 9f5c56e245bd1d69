#!/usr/bin/env python3
"""Compare each architecture, and beam search, with transformers.

    pip install torch transformers
    scripts/check_models.py                    # tiny random checkpoints, made here
    scripts/check_models.py --model NAME|DIR   # a real one

Each model must pass `engine check --reference`. Its beam searches are then replayed: transformers searches
on the log-probabilities that the engine saw, and must return exactly the engine's beams. Exit 1: something
differs.
"""

import argparse
import itertools
import json
import random
import shlex
import tempfile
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
GRANITE = {
    "embedding_multiplier": 4.0,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.5,
    "logits_scaling": 2.0,
}
QWEN_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 40}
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
    "qwen3": ("qwen3", {**LLAMA, "head_dim": 32}),
    "mistral": ("mistral", LLAMA),
    "granite": ("granite", {**LLAMA, **GRANITE}),
    "mixtral": ("mixtral", {**LLAMA, "num_local_experts": 8, "num_experts_per_tok": 2}),
    "granite-moe": ("granitemoe", {**LLAMA, **GRANITE, "num_local_experts": 8, "num_experts_per_tok": 3}),
    "qwen2-moe": ("qwen2_moe", {**LLAMA, **QWEN_EXPERTS, "shared_expert_intermediate_size": 100}),
    "qwen3-moe": ("qwen3_moe", {**LLAMA, **QWEN_EXPERTS, "norm_topk_prob": True, "mlp_only_layers": [1]}),
    "gpt2": ("gpt2", SIZES),
    "opt": ("opt", {**SIZES, "ffn_dim": 200}),
    "opt-350m": ("opt", {**SIZES, "ffn_dim": 200, "word_embed_proj_dim": 48, "do_layer_norm_before": False}),
}
BEAM_TOKENS = 12
Json = dict[str, Any]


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


def beam_searches(model: Any, prompts: list[list[int]]) -> list[Json]:
    """A token that a search is likely to meet ends a beam, so that beams of several lengths compete."""
    stops = [reference_logits.continue_greedily(model, prompt, 5)[-1] for prompt in prompts]
    return [
        {"prompt": prompt, "width": width, "length_penalty": penalty, "stop": stop, "max_tokens": BEAM_TOKENS}
        for (prompt, stop), (width, penalty) in itertools.product(
            zip(prompts, stops), [(2, 1.0), (4, 0.0), (5, 2.0)]
        )
    ]


def replay(model: Any, search: Json, trace: Json) -> tuple[bool, float]:
    """Whether transformers finds our beams on our log-probabilities, and how far those are from its own."""
    ours = {tuple(generated): top for generated, top in trace["steps"]}
    start, stop, errors = len(search["prompt"]), search["stop"], [0.0]

    def substitute(sequences: Any, theirs: Any) -> Any:
        scores = torch.full_like(theirs, -1e4)
        for row, sequence in enumerate(sequences.tolist()):
            for token, logprob in ours.get(tuple(sequence[start:]), []):
                scores[row, token] = logprob
                errors.append(abs(logprob - float(theirs[row, token])))
        return scores

    inputs = torch.tensor([search["prompt"]])
    found = model.generate(
        inputs,
        attention_mask=torch.ones_like(inputs),
        logits_processor=[substitute],
        num_beams=search["width"],
        num_return_sequences=search["width"],
        length_penalty=search["length_penalty"],
        max_new_tokens=search["max_tokens"],
        eos_token_id=stop,
        pad_token_id=stop,
    )
    beams = [
        reply[: reply.index(stop) + 1] if stop in reply else reply for reply in found[:, start:].tolist()
    ]
    return beams == trace["beams"], max(errors)


def prepare(args: argparse.Namespace, name: str, folder: Path) -> tuple[str, Any, Json]:
    """Returns the model's name or folder, the model in f32, and its reference."""
    if name in TINY:
        tiny_checkpoint(name, folder)
        draws = random.Random(name)
        model, prompts = str(folder), [draws.choices(range(3, VOCABULARY), k=n) for n in (1, 9, 40, 300)]
    else:
        model, prompts = name, reference_logits.encode_prompts(name)
    f32 = reference_logits.load(model)
    texts = [(prompt, reference_logits.continue_greedily(f32, prompt, 32)) for prompt in prompts]
    cases = reference_logits.cases(model, f32, texts, any("int8" in flags for flags in args.engine_args))
    return model, f32, {"cases": cases, "searches": beam_searches(f32, prompts[1:3])}


def check(args: argparse.Namespace, name: str, folder: Path) -> bool:
    (model, f32, reference), passed = prepare(args, name, folder), True
    (folder / "reference.json").write_text(json.dumps(reference))
    files: list[str | Path] = [
        "--reference",
        folder / "reference.json",
        "--beam-trace",
        folder / "beams.json",
    ]
    # A log-probability is a logit less a mean of logits, so it may be off by twice what a logit may.
    steps = [step for case in reference["cases"] for step in case["steps"]]
    allowed = 4 * max(max(step["bf16_error"], step["emulated_error"]) for step in steps)
    for flags in args.engine_args or [""]:
        command = [args.bin / "engine", "check", "--model", model, "--device", args.device, *files]
        report = servers.output_of([*command, *shlex.split(flags)], (0, 1))
        traces = json.loads((folder / "beams.json").read_text())
        same, errors = zip(*(replay(f32, *pair) for pair in zip(reference["searches"], traces, strict=True)))
        print(f"{name} {flags}\n{report}", end="")
        print(
            f"beam searches: {sum(same)} of {len(same)} identical; log-probabilities within {max(errors):.4f}\n",
            flush=True,
        )
        passed &= "MISMATCH" not in report and all(same) and max(errors) <= allowed
    return passed


def run(args: argparse.Namespace) -> bool:
    transformers.logging.disable_progress_bar()
    passed = True
    for name in args.model or TINY:
        with tempfile.TemporaryDirectory() as scratch:
            passed &= check(args, name, Path(scratch))
    return passed


if __name__ == "__main__":
    flags = servers.parser(__doc__)
    flags.add_argument("--model", action="append", help="a real model, or one of: " + ", ".join(TINY))
    flags.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    flags.add_argument(
        "--engine-args", action="append", default=[], help="flags such as '-tp 2'; each is one more check"
    )
    servers.main(flags, run)
