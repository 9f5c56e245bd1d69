#!/usr/bin/env python3
"""Check models, experts and ranks on a GPU, and time Mixtral's shape and one rank of a 70B model.

    scripts/reference_logits.py reference.json      # anywhere: this step needs torch
    scripts/gpu_model_check.py --model SMOLLM2_FOLDER --reference reference.json

It needs the release binaries and no network. With two or more GPUs, the ranks use NCCL. The timed models have random
weights, and Mixtral keeps as many of its layers as fit. Exit 1: a check failed. Exit 2: a command did.
"""

import argparse
import shlex
import tempfile
from pathlib import Path

import servers
from gpu_release_check import LLAMA_3_8B, Json, write_model

MIXTRAL: Json = LLAMA_3_8B | {
    "model_type": "mixtral",
    "vocab_size": 32_000,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
}
MIXTRAL_LAYER_MIB = 2768
# An eighth of Llama 3 70B's heads, inner width and vocabulary: a rank's work, without its all-reduces.
RANK_OF_70B: Json = LLAMA_3_8B | {
    "vocab_size": 16_032,
    "hidden_size": 8192,
    "intermediate_size": 3584,
    "num_hidden_layers": 80,
    "num_attention_heads": 8,
    "num_key_value_heads": 1,
    "head_dim": 128,
}
# Two ranks can share this model's heads, and not SmolLM2's.
SMALL: Json = MIXTRAL | {
    "vocab_size": 500,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
# Dummy weights give logits within about 0.02 of each other, and rounding moves them by a hundredth of that.
LOGPROB_TOLERANCE = 1e-3


def passes(args: argparse.Namespace, *flags: str | Path) -> bool:
    report = servers.output_of([args.bin / "engine", "check", "--device", "cuda", *flags], (0, 1))
    print(report, flush=True)
    return "MISMATCH" not in report


def dummy_flags(args: argparse.Namespace, folder: Path) -> list[str]:
    return [str(folder), "--device", "cuda", "--load-format", "dummy", *shlex.split(args.engine_args)]


def logprobs(args: argparse.Namespace, folder: Path, ranks: int) -> list[float]:
    """Each step's five best log-probabilities, which a near tie between tokens does not change."""
    with servers.serving(
        [args.bin / "engine", "serve", *dummy_flags(args, folder), "-tp", str(ranks)]
    ) as server:
        bodies = (
            {"prompt": list(range(length)), "max_tokens": 1, "temperature": 0, "logprobs": 5}
            for length in (1, 9, 300)
        )
        tops = [server.complete(body)["choices"][0]["logprobs"]["top_logprobs"][0] for body in bodies]
    return [value for top in tops for value in sorted(top.values())]


def print_speed(args: argparse.Namespace, title: str, folder: Path, config: Json) -> None:
    write_model(folder, config)
    with servers.serving([args.bin / "engine", "serve", *dummy_flags(args, folder)]) as server:
        url, count = ["--base-url", server.url], "--num-prompts"
        offline = servers.loadgen(
            args.bin,
            ["throughput", *url, "--input-len", "1000", "--output-len", "100", count, str(args.num_prompts)],
        )
        single = servers.loadgen(
            args.bin, ["serve-bench", *url, "--max-concurrency", "1", "--input-len", "32", count, "2"]
        )
    servers.print_row(title, f"{offline['request_throughput']:.2f}", f"{single['median_tpot_ms']:.2f}")


def timed_models(args: argparse.Namespace) -> dict[str, Json]:
    if args.small:
        return {"A small mixture": SMALL}
    memory = servers.output_of(["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"])
    layers = min(32, int(0.7 * int(memory.split()[0])) // MIXTRAL_LAYER_MIB)
    return {
        f"Mixtral 8x7B, {layers} of 32 layers": MIXTRAL | {"num_hidden_layers": layers},
        "One rank of Llama 3 70B at -tp 8": RANK_OF_70B,
    }


def run(args: argparse.Namespace) -> bool:
    real = ["--model", args.model, "--reference", args.reference]
    checks = {
        "the kernels match the f64 reference": passes(args),
        "the model matches transformers": passes(args, *real),
        f"it does on {args.ranks} ranks": passes(args, *real, "-tp", str(args.ranks)),
    }
    with tempfile.TemporaryDirectory() as scratch:
        write_model(folder := Path(scratch), SMALL)
        pairs = zip(logprobs(args, folder, 1), logprobs(args, folder, 2), strict=True)
        checks["two ranks answer as one does"] = max(abs(one - two) for one, two in pairs) < LOGPROB_TOLERANCE
        if not servers.print_checks(checks):
            return False
        servers.print_header("Random weights", "Req/s, 1000 tokens in and 100 out", "One stream's TPOT (ms)")
        for title, config in timed_models(args).items():
            print_speed(args, title, folder, config)
    return True


if __name__ == "__main__":
    parser = servers.parser(__doc__)
    parser.add_argument(
        "--model", required=True, help="the folder of the model that the reference was made from"
    )
    parser.add_argument("--reference", required=True, type=Path, help="from reference_logits.py")
    parser.add_argument("--ranks", type=int, default=3, help="a size that divides the model's heads (3)")
    parser.add_argument("--num-prompts", type=int, default=300)
    parser.add_argument("--small", action="store_true", help="time only a tiny model, to try this script")
    parser.add_argument("--engine-args", default="", help="more flags for the engine")
    servers.main(parser, run)
