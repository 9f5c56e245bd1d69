#!/usr/bin/env python3
"""Serve one ShareGPT load with our engine and with llama.cpp, in turns, and compare their throughput.

    cargo build --release
    scripts/to_gguf.py MODEL_FOLDER smol-f16.gguf f16
    scripts/bench_engine.py --llama-server PATH --gguf smol-f16.gguf --dataset-path sharegpt.json

Each run has a fresh server, the same threads and no prefix cache. The side that goes first alternates, so
that drift favours neither. Exit 1: the ratio of the medians is under the target. Exit 2: a run failed, or
the two sides did not do the same work.
"""

import argparse
import json
import os
import shlex
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

STARTUP_SECONDS = 600
LLAMA_ARGS = "--parallel 32 --ctx-size 65536 --flash-attn on"


class BenchmarkError(Exception):
    pass


@dataclass(frozen=True)
class Run:
    input_tokens: int
    output_tokens: int
    seconds: float

    @property
    def throughput(self) -> float:
        return self.output_tokens / self.seconds


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_healthy(url: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"{url}/health", timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def serving(command: list[str], log: Path) -> Iterator[str]:
    port = free_port()
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + STARTUP_SECONDS
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while not is_healthy(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise BenchmarkError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def measure(server: list[str], args: argparse.Namespace) -> Run:
    with tempfile.TemporaryDirectory() as scratch, serving(server, Path(scratch, "server.log")) as url:
        result_file = Path(scratch, "result.json")
        command = [
            *(args.bin / "loadgen", "serve-bench", "--base-url", url, "--tokenizer", args.model),
            *("--dataset-path", args.dataset_path, "--num-prompts", str(args.num_prompts)),
            *("--request-rate", "16", "--ignore-eos", "--temperature", "0"),
            *("--extra-body", '{"cache_prompt":false}', "--store", scratch),
            *("--save-result", "--result-filename", result_file),
        ]
        client = subprocess.run(command, capture_output=True, text=True, check=False)
        if client.returncode != 0:
            raise BenchmarkError(f"loadgen failed against {server[0]}:\n{client.stderr}")
        result = json.loads(result_file.read_text())
    if result["completed"] != args.num_prompts:
        raise BenchmarkError(f"{server[0]} did not complete every request:\n{client.stdout}")
    return Run(result["total_input_tokens"], result["total_output_tokens"], result["duration"])


def compare(args: argparse.Namespace) -> float:
    threads = ("--threads", str(args.threads))
    servers = {
        "servemark": [str(args.bin / "engine"), "serve", "--model", args.model, *threads],
        "llama.cpp": [args.llama_server, "--model", args.gguf, *threads, "--cache-ram", "0"]
        + shlex.split(args.llama_args),
    }
    runs: dict[str, list[Run]] = {name: [] for name in servers}
    for pair in range(args.pairs):
        for name in sorted(servers, reverse=pair % 2 == 0):
            run = measure(servers[name], args)
            runs[name].append(run)
            work = f"{run.input_tokens} tokens in, {run.output_tokens} out, {run.seconds:.1f} s"
            print(f"pair {pair + 1}  {name}  {run.throughput:6.1f} output tok/s  ({work})", flush=True)
        if len({run.output_tokens for side in runs.values() for run in side}) > 1:
            raise BenchmarkError("the output totals differ, so the runs cannot be compared")
    ours, theirs = (statistics.median(run.throughput for run in side) for side in runs.values())
    print(f"median  servemark {ours:.1f}, llama.cpp {theirs:.1f}: {ours / theirs:.2f} times")
    return ours / theirs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--llama-server", required=True, help="a build made for this CPU")
    parser.add_argument("--gguf", required=True, help="the model's weights, from to_gguf.py")
    parser.add_argument("--dataset-path", required=True, help="a ShareGPT file")
    parser.add_argument("--llama-args", default=LLAMA_ARGS, help="default: %(default)s")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--bin", type=Path, default=Path("target/release"), help="where our binaries are")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--num-prompts", type=int, default=50)
    parser.add_argument("--pairs", type=int, choices=range(1, 100), metavar="N", default=3)
    parser.add_argument("--target", type=float, default=1.25, help="the least ratio that passes")
    args = parser.parse_args()
    try:
        return 0 if compare(args) >= args.target else 1
    except (BenchmarkError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
