#!/usr/bin/env python3
"""Measure loadgen's time and memory with many open streams, and with many requests. Linux, two cores.

bench_scale.py [--vllm-bench PATH]
"""

import math
import os

import clients
from clients import Load
from servers import print_header, print_row


def main() -> None:
    parser = clients.parser(__doc__)
    parser.add_argument("--vllm-bench", type=os.path.abspath)
    args = parser.parse_args()

    # Each is a name, the server's ITL in ms, the rate, the requests, their tokens, and more flags.
    cases: list[tuple[str, int, float, int, int, list[str]]] = [
        ("10,000 streams, a token a second", 1000, 2000, 10_000, 15, []),
        ("10,000 requests, 64 at a time", 0, math.inf, 10_000, 10, ["--max-concurrency", "64"]),
        ("100,000 requests, 64 at a time", 0, math.inf, 100_000, 10, ["--max-concurrency", "64"]),
    ]
    programs = {"loadgen": [args.loadgen, "serve-bench"], "vllm-bench": [args.vllm_bench]}
    print_header("Load", "Client", "Failed", "Peak open", "Wall s", "CPU s", "Peak MB")
    for case, itl_ms, rate, requests, tokens, flags in cases:
        for name, program in programs.items():
            if program[0]:
                with clients.stopwatch(1, itl_ms) as server:
                    load = Load(server.url, "mock", args.tokenizer, rate, requests, output_len=tokens)
                    result = clients.vllm_style([*program, *flags], load, core=1)
                counts = result.figures["failed"], result.figures["max_concurrent_requests"]
                costs = f"{result.wall_s:.1f}", f"{result.cpu_s:.1f}", f"{result.peak_mb:.0f}"
                print_row(case, name, *counts, *costs)


if __name__ == "__main__":
    main()
