#!/usr/bin/env python3
"""Check the CUDA kernels, then run the release check on a model shaped like Llama 3 8B.

    scripts/gpu_release_check.py --bin target/release --out gpu-check

It needs the release binaries and no network: the weights are random and the tokenizer is generated.
Exit 1: a target was missed. Exit 2: a command failed, or a kernel gave wrong results.
"""

import argparse
import json
import re
import shlex
from pathlib import Path
from typing import Any

import servers
from bench_engine import Llama

Json = dict[str, Any]

LLAMA_3_8B: Json = {
    "model_type": "llama",
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rope_theta": 500_000,
    "rms_norm_eps": 1e-5,
}


def write_model(folder: Path, config: Json) -> None:
    """Each word of a prompt is one token, and each token of a reply is one word."""
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary = {f"w{token}": token for token in range(config["vocab_size"])}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"}
    tokenizer = {"model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(config))


def measure(args: argparse.Namespace, name: str, load: str, prompts: int) -> Json:
    print(f"$ loadgen {load}", flush=True)
    engine = f"--device cuda --load-format dummy --model {shlex.quote(str(args.out / 'model'))}"
    count = max(1, round(prompts * args.scale))
    flags = [*load.split(), "--engine-args", f"{engine} {args.engine_args}", "--num-prompts", str(count)]
    figures = servers.loadgen(args.bin, flags, args.out / "runs")
    (args.out / f"{name}.json").write_text(json.dumps(figures))
    return figures


def run(args: argparse.Namespace) -> bool:
    config = json.loads(args.config.read_text()) if args.config else LLAMA_3_8B
    write_model(args.out / "model", config)

    kernels = servers.output_of([args.bin / "engine", "check", "--device", "cuda"])
    print(kernels, flush=True)
    (args.out / "kernels.txt").write_text(kernels)
    peak_bandwidth = 1e9 * float(re.findall(r"GB/s +\d+% of (\d+)", kernels)[0])
    offline = measure(args, "throughput", "throughput --input-len 1000 --output-len 100", 1000)
    serving = measure(args, "serving", "serve-bench --request-rate 16", 200)
    single = measure(args, "single", "serve-bench --max-concurrency 1 --random-input-len 32", 5)
    share = 100 * Llama(config).weight_bytes() / (single["median_tpot_ms"] / 1e3) / peak_bandwidth

    # Each has our figure, vLLM's, the target, and 1 if more is better or -1 if less is.
    rows = [
        ("Requests a second, 1000 tokens in and 100 out", offline["request_throughput"], "20.76", 28, 1),
        ("Median TTFT at 16 req/s of ShareGPT (ms)", serving["median_ttft_ms"], "23.4", 15, -1),
        ("Median TPOT at 16 req/s of ShareGPT (ms)", serving["median_tpot_ms"], "18.3", 9, -1),
        ("Single-stream decode (% of memory bandwidth)", share, "", 80, 1),
    ]
    met = [sign * (ours - target) >= 0 for _, ours, _, target, sign in rows]
    servers.print_header("Figure", kernels.split(": ")[0], "vLLM v0.4.2 on an H100, as published", "Target")
    for (title, ours, theirs, target, _), is_met in zip(rows, met):
        servers.print_row(title, f"{ours:.2f}", theirs, f"{target}: {'met' if is_met else 'missed'}")
    return all(met)


if __name__ == "__main__":
    parser = servers.parser(__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check"), help="for the model and the runs")
    parser.add_argument("--config", type=Path, help="another Llama's config.json; the targets stay the 8B's")
    parser.add_argument("--engine-args", default="", help="more flags for the engine")
    parser.add_argument("--scale", type=float, default=1, help="the share of the requests to send")
    servers.main(parser, run)
