#!/usr/bin/env python3
"""Measure our engine beside llama.cpp and vLLM on the CPU, in turns, and against the machine's limits.

    cargo build --release
    scripts/to_gguf.py MODEL_FOLDER smol-f16.gguf f16 && llama-quantize smol-f16.gguf smol-q8_0.gguf Q8_0
    vllm serve MODEL_FOLDER --no-enable-prefix-caching --dtype float32 --max-model-len 2048 &
    scripts/bench_engine.py --model MODEL_FOLDER --dataset-path sharegpt.json --llama-server PATH \\
        --gguf smol-f16.gguf --q8-gguf smol-q8_0.gguf --vllm-url http://127.0.0.1:8000

vLLM takes minutes to start, so you start it once, with as many threads as --threads. The others start
afresh for each run, with no prefix cache. A run measures a 512-token prefill, decoding of one stream, the same
for replies that quote their prompts, and a ShareGPT load. The order of the servers rotates, so that drift favours
none. Exit 1: a target is missed. Exit 2: a run failed, or the servers did not do the same work.
"""

import argparse
import gzip
import json
import os
import shlex
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import servers
from servers import print_header, print_row

OURS = "servemark"
LLAMA_ARGS = "--parallel 50 --ctx-size 32768 --kv-unified --flash-attn on"
PREFILL_TOKENS, DECODE_PROMPT, DECODE_TOKENS = 512, 16, 64
ALONE = "--max-concurrency 1 --num-warmups 1 --dataset-name random"
TITLES = {
    "sharegpt": "ShareGPT, output",
    "prefill": "512-token prefill",
    "decode": "One stream's decode",
    "quote": "A reply that quotes",
}
NGRAM = "servemark, n-gram drafts"
NGRAM_CONFIG = {
    "method": "ngram",
    "num_speculative_tokens": 5,
    "prompt_lookup_min": 2,
    "prompt_lookup_max": 5,
}
QUOTED_TEXTS, QUOTED_CHARACTERS = 5, 500
INT8, Q8 = "servemark, int8", "llama.cpp, Q8_0"
# On ShareGPT: the multiple of the faster peer, for a dense model and for a mixture, and the share of the limit.
TARGET_RATIO, TARGET_MIXTURE_RATIO, TARGET_SHARE = 3.0, 1.5, 0.8
# One stream's share of the bandwidth, and the least that drafts multiply each speed by.
TARGET_DECODE_SHARE = 0.8
NGRAM_TARGETS = {"quote": 1.5, "sharegpt": 0.98}
# For int8: the multiples of Q8_0, and that of our own decode in bf16.
INT8_TARGETS, INT8_DECODE_GAIN = {"sharegpt": 2.5, "prefill": 1.2, "decode": 1.2}, 1.6


@dataclass(frozen=True)
class Llama:
    """The least work that a Llama, or a mixture of its kind, must do. It follows from its config.json."""

    config: dict[str, Any]

    def sizes(self) -> tuple[int, int, int]:
        """The weights that a token uses in one layer, those of them that make keys and values, and the head's."""
        hidden, experts = self.config["hidden_size"], self.config.get("num_experts_per_tok", 1)
        kv = 2 * hidden * hidden // self.config["num_attention_heads"] * self.config["num_key_value_heads"]
        layer = hidden * (2 * hidden + 3 * experts * self.config["intermediate_size"]) + kv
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

    def least_seconds(self, inputs: list[int], outputs: list[int], flops: float, bandwidth: float) -> float:
        """The time for a load that arrives at once, if each step is bound by its arithmetic or by its reads.

        A reply of n tokens needs n steps. Each reads the weights, and the KV cache of every reply that is still
        running. The prompts are taken to need only their arithmetic.
        """
        token_bytes = 2 * self.config["num_hidden_layers"] * self.sizes()[1] // self.config["hidden_size"]
        seconds = sum(self.flops(prompt, 1) for prompt in inputs) / flops
        for step in range(1, max(outputs)):
            running = [prompt for prompt, output in zip(inputs, outputs, strict=True) if output > step]
            work = sum(self.flops(prompt, step + 1) - self.flops(prompt, step) for prompt in running)
            read = self.weight_bytes() + token_bytes * sum(prompt + step for prompt in running)
            seconds += max(work / flops, read / bandwidth)
        return seconds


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
    own_flags = {
        OURS: [],
        INT8: ["--quantization", "int8"],
        NGRAM: ["--speculative-config", json.dumps(NGRAM_CONFIG)],
    }
    if name in own_flags:
        flags = shlex.split(args.engine_args) + own_flags[name]
        command = [args.bin / "engine", "serve", "--model", args.model, *flags]
    else:
        gguf = args.q8_gguf if name == Q8 else args.gguf
        command = [args.llama_server, "--model", gguf, "--cache-ram", "0", *shlex.split(args.llama_args)]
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


@cache
def quoting_prompts(sharegpt: str) -> str:
    """JSON lines. Each prompt has a text from ShareGPT, and ends with the first words of a copy of it."""
    with (gzip.open if sharegpt.endswith(".gz") else open)(sharegpt, "rt") as file:
        turns = [turn["value"] for conversation in json.load(file) for turn in conversation["conversations"]]
    texts = [turn[:QUOTED_CHARACTERS] for turn in turns if len(turn) > QUOTED_CHARACTERS][:QUOTED_TEXTS]
    prompts = [f"{text}\n\nHere is the same text again:\n\n{' '.join(text.split()[:3])}" for text in texts]
    return "".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts)


def measure(name: str, args: argparse.Namespace) -> dict[str, Any]:
    """Tokens a second for each of TITLES, and the lengths of the ShareGPT requests."""
    with started(name, args) as url, tempfile.TemporaryDirectory() as scratch:
        lengths = ALONE + " --random-input-len {} --random-output-len {} --num-prompts {}"
        prefill = load(url, lengths.format(PREFILL_TOKENS, 1, 5).split(), args)
        decode = load(url, lengths.format(DECODE_PROMPT, DECODE_TOKENS, 3).split(), args)
        quotes = Path(scratch, "quotes.jsonl")
        quotes.write_text(quoting_prompts(args.dataset_path))
        one_by_one = f"--max-concurrency 1 --num-prompts {QUOTED_TEXTS} --output-len {DECODE_TOKENS}".split()
        quote = load(url, ["--dataset-path", str(quotes), "--backend", "openai", *one_by_one], args)
        rate = f"--request-rate 16 --num-prompts {args.num_prompts}".split()
        sharegpt = load(url, ["--dataset-path", args.dataset_path, *rate], args)
    return {
        "sharegpt": sharegpt["output_throughput"],
        "prefill": PREFILL_TOKENS * 1000 / prefill["median_ttft_ms"],
        "decode": 1000 / decode["median_tpot_ms"],
        "quote": 1000 / quote["median_tpot_ms"],
        "input_lens": sharegpt["input_lens"],
        "output_lens": sharegpt["output_lens"],
    }


def run_rounds(args: argparse.Namespace) -> dict[str, list[Any]]:
    """Each server's runs, and the limits as they were before each round."""
    given = {
        OURS: True,
        NGRAM: True,
        "llama.cpp": args.gguf,
        "vLLM": args.vllm_url,
        INT8: args.q8_gguf,
        Q8: args.q8_gguf,
    }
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
        "sharegpt": sum(outputs) / model.least_seconds(inputs, outputs, flops, bandwidth),
        "prefill": PREFILL_TOKENS * flops / model.flops(PREFILL_TOKENS, 1),
        "decode": bandwidth / model.weight_bytes(),
        "quote": bandwidth / model.weight_bytes(),
    }
    print(
        f"\n{sum(inputs)} tokens in, {sum(outputs)} out; {flops / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.1f} GB/s\n"
    )
    print_header("Tokens a second: median (range), share of the limit in bf16", *TITLES.values())
    medians: dict[str, dict[str, float]] = {name: {} for name in runs}
    for name, side in runs.items():
        cells = []
        for key in TITLES:
            values = [run[key] for run in side]
            median = medians[name][key] = statistics.median(values)
            share = "" if name in (INT8, Q8, NGRAM) else f", {median / best[key]:.0%}"
            cells.append(f"{median:.1f} ({min(values):.1f}-{max(values):.1f}){share}")
        print_row(name, *cells)
    print_row("The machine's limit", *(f"{best[key]:.0f}" for key in TITLES))
    arithmetic = sum(outputs) * flops / sum(map(model.flops, inputs, outputs))
    print_row("Its arithmetic alone", f"{arithmetic:.0f}", "", "", "")
    return judge(medians, best, "num_experts_per_tok" in model.config)


def judge(medians: dict[str, dict[str, float]], limits: dict[str, float], is_mixture: bool) -> bool:
    def ratios(title: str, name: str, peers: list[str]) -> dict[str, float]:
        found = {key: medians[name][key] / max(medians[peer][key] for peer in peers) for key in TITLES}
        print_row(title, *(f"{ratio:.2f}" for ratio in found.values()))
        return found

    plain = ratios(
        "Ours over the faster peer", OURS, [name for name in medians if name not in (OURS, NGRAM, INT8, Q8)]
    )
    target = TARGET_MIXTURE_RATIO if is_mixture else TARGET_RATIO
    checks = {f"ShareGPT is {target} times the faster peer's": plain["sharegpt"] >= target}
    if not is_mixture:
        checks[f"ShareGPT is at {TARGET_SHARE:.0%} of the limit"] = (
            medians[OURS]["sharegpt"] >= TARGET_SHARE * limits["sharegpt"]
        )
        checks[f"one stream is at {TARGET_DECODE_SHARE:.0%} of the bandwidth"] = (
            medians[OURS]["decode"] >= TARGET_DECODE_SHARE * limits["decode"]
        )
        checks["no figure is behind a peer's"] = min(plain.values()) >= 1
    with_drafts = ratios("Ours with drafts over ours without", NGRAM, [OURS])
    for key, least in NGRAM_TARGETS.items():
        checks[f"with drafts, {key} is at least {least} times as fast"] = with_drafts[key] >= least
    if INT8 in medians:
        over_q8, over_bf16 = (
            ratios("Our int8 over Q8_0", INT8, [Q8]),
            ratios("Our int8 over our bf16", INT8, [OURS]),
        )
        checks |= {
            f"int8's {key} is {least} times Q8_0's": over_q8[key] >= least
            for key, least in INT8_TARGETS.items()
        }
        checks[f"int8's decode is {INT8_DECODE_GAIN} times bf16's"] = over_bf16["decode"] >= INT8_DECODE_GAIN
    print()
    return servers.print_checks(checks)


if __name__ == "__main__":
    parser = servers.parser(__doc__)
    parser.add_argument("--model", required=True, help="the folder of a Llama or a Granite mixture")
    parser.add_argument("--dataset-path", required=True, help="a ShareGPT file")
    parser.add_argument("--llama-server", help="a build made for this CPU")
    parser.add_argument("--gguf", help="the model's weights, from to_gguf.py")
    parser.add_argument("--q8-gguf", help="the same in Q8_0, which is measured beside our int8")
    parser.add_argument("--vllm-url", help="where vLLM is serving the model on this CPU")
    parser.add_argument("--engine-args", default="")
    parser.add_argument("--llama-args", default=LLAMA_ARGS, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--num-prompts", type=int, default=50)
    parser.add_argument("--rounds", type=int, choices=range(1, 100), metavar="N", default=3)
    parser.add_argument("--record", type=Path, help="keep finished rounds in this file, and go on from them")
    servers.main(parser, compare)
