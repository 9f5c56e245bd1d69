#!/usr/bin/env python3
"""Measure our engine beside llama.cpp and vLLM on the CPU, in turns, and against the machine's limits.

    cargo build --release
    scripts/to_gguf.py MODEL_FOLDER smol-f16.gguf f16
    vllm serve MODEL_FOLDER --no-enable-prefix-caching --dtype float32 --max-model-len 2048 &
    scripts/bench_engine.py --model MODEL_FOLDER --dataset-path sharegpt.json \\
        --llama-server PATH --gguf smol-f16.gguf --vllm-url http://127.0.0.1:8000

vLLM takes minutes to start, so you start it once, with as many threads as --threads. The other two start
afresh for each run, with no prefix cache. A run measures a 512-token prefill, decoding of one stream, and a
ShareGPT load. The order of the servers rotates, so that drift favours none. Exit 1: a
target is missed. Exit 2: a run failed, or the servers did not do the same work.
"""

import argparse
import json
import os
import shlex
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import servers
from servers import print_header, print_row

OURS = "servemark"
LLAMA_ARGS = "--parallel 50 --ctx-size 32768 --kv-unified --flash-attn on"
PREFILL_TOKENS, DECODE_PROMPT, DECODE_TOKENS = 512, 16, 64
ALONE = "--max-concurrency 1 --num-warmups 1 --dataset-name random"
TITLES = {"sharegpt": "ShareGPT, output", "prefill": "512-token prefill", "decode": "One stream's decode"}
# ShareGPT passes at this multiple of the faster peer, or at this share of the arithmetic limit.
TARGET_RATIO, TARGET_SHARE = 2.5, 0.6


@dataclass(frozen=True)
class Llama:
    """The least work that a Llama must do, from its config.json."""

    config: dict[str, Any]

    def sizes(self) -> tuple[int, int, int]:
        """The weights of one layer, those of them that make keys and values, and those of the head."""
        hidden = self.config["hidden_size"]
        kv = 2 * hidden * hidden // self.config["num_attention_heads"] * self.config["num_key_value_heads"]
        layer = hidden * (2 * hidden + 3 * self.config["intermediate_size"]) + kv
        return layer, kv, hidden * self.config["vocab_size"]

    def flops(self, prompt: int, output: int) -> int:
        layer, kv, head = self.sizes()
        layers, tokens = self.config["num_hidden_layers"], prompt + output - 1
        attention = self.config["hidden_size"] * tokens * (tokens + 1)
        # Of the last layer, a token that yields no logits needs only its keys and values.
        last_layer = kv * tokens + (layer - kv) * output
        return int(2 * ((layers - 1) * (layer * tokens + attention) + last_layer + head * output))

    def weight_bytes(self) -> int:
        layer, _, head = self.sizes()
        return int(2 * (layer * self.config["num_hidden_layers"] + head))


def machine_limits(threads: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        program, source = Path(scratch, "limits"), Path(__file__).with_name("limits.c")
        servers.output_of(["cc", "-O2", "-march=native", "-pthread", "-o", program, source])
        return dict(json.loads(servers.output_of([program, str(threads)])))


@contextmanager
def started(name: str, args: argparse.Namespace) -> Iterator[str]:
    """The server's URL."""
    if name == "vLLM":
        yield args.vllm_url
        return
    if name == OURS:
        command = [args.bin / "engine", "serve", "--model", args.model, *shlex.split(args.engine_args)]
    else:
        command = [args.llama_server, "--model", args.gguf, "--cache-ram", "0", *shlex.split(args.llama_args)]
    with servers.serving([*command, "--threads", str(args.threads)]) as server:
        yield server.url


def load(url: str, flags: list[str], args: argparse.Namespace) -> Any:
    common = [
        "--ignore-eos",
        "--no-salt",
        "--extra-body",
        '{"cache_prompt":false}',
        "--tokenizer",
        args.model,
    ]
    return servers.loadgen(args.bin, ["serve-bench", "--base-url", url, *common, *flags])


def measure(name: str, args: argparse.Namespace) -> dict[str, Any]:
    """Tokens a second for each of TITLES, and the lengths of the ShareGPT requests."""
    with started(name, args) as url:
        lengths = ALONE + " --random-input-len {} --random-output-len {} --num-prompts {}"
        prefill = load(url, lengths.format(PREFILL_TOKENS, 1, 5).split(), args)
        decode = load(url, lengths.format(DECODE_PROMPT, DECODE_TOKENS, 3).split(), args)
        rate = f"--request-rate 16 --num-prompts {args.num_prompts}".split()
        sharegpt = load(url, ["--dataset-path", args.dataset_path, *rate], args)
    return {
        "sharegpt": sharegpt["output_throughput"],
        "prefill": PREFILL_TOKENS * 1000 / prefill["median_ttft_ms"],
        "decode": 1000 / decode["median_tpot_ms"],
        "input_lens": sharegpt["input_lens"],
        "output_lens": sharegpt["output_lens"],
    }


def run_rounds(args: argparse.Namespace) -> dict[str, list[Any]]:
    """Each server's runs, and the limits as they were before each round."""
    given = {OURS: True, "llama.cpp": args.gguf, "vLLM": args.vllm_url}
    names = [name for name in given if given[name]]
    record: dict[str, list[Any]] = {"limits": [], **{name: [] for name in names}}
    if args.record and args.record.exists():
        record |= json.loads(args.record.read_text())
    for index in range(len(record["limits"]), args.rounds):
        record["limits"].append(machine_limits(args.threads))
        first = index % len(names)
        for name in names[first:] + names[:first]:
            record[name].append(run := measure(name, args))
            figures = ", ".join(f"{key} {run[key]:.1f}" for key in TITLES)
            print(f"round {index + 1}, {name}: {figures} tokens/s", flush=True)
        if args.record:
            args.record.write_text(json.dumps(record))
    return record


def compare(args: argparse.Namespace) -> bool:
    if bool(args.llama_server) != bool(args.gguf) or not (args.llama_server or args.vllm_url):
        raise servers.ScriptError("give --llama-server with --gguf, or --vllm-url, or both")
    model, runs = Llama(json.loads(Path(args.model, "config.json").read_text())), run_rounds(args)
    limits = runs.pop("limits")
    flops, bandwidth = (max(each[key] for each in limits) for key in ("flops", "bytes_per_second"))
    inputs, outputs = runs[OURS][0]["input_lens"], runs[OURS][0]["output_lens"]
    if any(run["output_lens"] != outputs for side in runs.values() for run in side):
        raise servers.ScriptError("the replies' lengths differ, so the runs cannot be compared")
    best = {
        "sharegpt": sum(outputs) * flops / sum(map(model.flops, inputs, outputs)),
        "prefill": PREFILL_TOKENS * flops / model.flops(PREFILL_TOKENS, 1),
        "decode": bandwidth / model.weight_bytes(),
    }
    print(
        f"\n{sum(inputs)} tokens in, {sum(outputs)} out; {flops / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.1f} GB/s\n"
    )
    print_header("Tokens a second: median (range), share of the limit", *TITLES.values())
    medians: dict[str, dict[str, float]] = {name: {} for name in runs}
    for name, side in runs.items():
        cells = []
        for key in TITLES:
            values = [run[key] for run in side]
            median = medians[name][key] = statistics.median(values)
            cells.append(f"{median:.1f} ({min(values):.1f}-{max(values):.1f}), {median / best[key]:.0%}")
        print_row(name, *cells)
    print_row("The machine's limit", *(f"{best[key]:.0f}" for key in TITLES))
    ours = medians.pop(OURS)
    ratios = {key: ours[key] / max(peer[key] for peer in medians.values()) for key in TITLES}
    print_row("Ours over the faster peer", *(f"{ratio:.2f}" for ratio in ratios.values()))
    serves = ratios["sharegpt"] >= TARGET_RATIO or ours["sharegpt"] >= TARGET_SHARE * best["sharegpt"]
    return bool(serves and min(ratios.values()) >= 1)


if __name__ == "__main__":
    parser = servers.parser(__doc__)
    parser.add_argument("--model", required=True, help="the folder of a Llama model")
    parser.add_argument("--dataset-path", required=True, help="a ShareGPT file")
    parser.add_argument("--llama-server", help="a build made for this CPU")
    parser.add_argument("--gguf", help="the model's weights, from to_gguf.py")
    parser.add_argument("--vllm-url", help="where vLLM is serving the model on this CPU")
    parser.add_argument("--engine-args", default="")
    parser.add_argument("--llama-args", default=LLAMA_ARGS, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--num-prompts", type=int, default=50)
    parser.add_argument("--rounds", type=int, choices=range(1, 100), metavar="N", default=3)
    parser.add_argument("--record", type=Path, help="keep finished rounds in this file, and go on from them")
    servers.main(parser, compare)
