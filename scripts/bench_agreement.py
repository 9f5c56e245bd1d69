#!/usr/bin/env python3
"""Run loadgen and `vllm bench serve` in turn against one real server, and print both clients' figures.

bench_agreement.py --vllm PATH --url http://127.0.0.1:8000 --model NAME

One request is open at a time, so that the clients' different arrival times do not matter.
"""

import math
import os
import statistics
from collections import defaultdict

import clients
from clients import Load
from servers import print_header, print_row

METRICS = ["total_input_tokens", "total_output_tokens", *clients.LATENCIES, "output_throughput"]


def main() -> None:
    parser = clients.parser(__doc__)
    parser.add_argument("--vllm", type=os.path.abspath, required=True)
    parser.add_argument("--url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--requests", type=int, default=10)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    programs = [("loadgen", [args.loadgen, "serve-bench"]), ("vllm", [args.vllm, "bench", "serve"])]
    results = defaultdict(list)
    for turn in range(args.runs):
        for name, program in programs[:: -1 if turn % 2 else 1]:
            # A new seed each time keeps vLLM's client out of the server's prefix cache.
            load = Load(args.url, args.model, args.tokenizer, math.inf, args.requests, 64, 16, seed=turn + 1)
            flags = ["--max-concurrency", "1"]
            results[name].append(clients.vllm_style([*program, *flags], load).figures)

    print_header("Metric", "loadgen: median (range)", "`vllm bench serve`")
    for metric in METRICS:
        sides = ([figures[metric] for figures in results[name]] for name, _ in programs)
        print_row(metric, *(f"{statistics.median(s):.1f} ({min(s):.1f}-{max(s):.1f})" for s in sides))


if __name__ == "__main__":
    main()
