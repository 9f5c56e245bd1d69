#!/usr/bin/env python3
"""Compare load generators' TTFT with the true times that stopwatch.c records. Linux, two cores or more.

bench_accuracy.py --vllm-bench PATH [--vllm PATH] [--aiperf PATH]

The server has core 0 and the client core 1. Clients take turns, in an order that reverses each round.
"""

import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import clients
from clients import Load, Result
from servers import print_header, print_row

TTFT_MS, ITL_MS = 50, 10
# This word in a client's command stands for the id of the server's process.
PID = "{pid}"


def measure(client: Callable[[Load], Result], load: Load) -> list[float]:
    """The errors in median and p99 TTFT, the rate that arrived, and the CPU time for a token."""
    result = client(load)
    requests = clients.truth(load.url, load.output_len)
    if len(requests) != result.figures["completed"]:
        raise SystemExit(f"the client counted {result.figures['completed']}, the server {len(requests)}")
    percentiles = statistics.quantiles([request["ttft"] for request in requests], n=100, method="inclusive")
    arrivals = [request["arrival"] for request in requests]
    return [
        abs(result.figures["median_ttft_ms"] - percentiles[49]),
        abs(result.figures["p99_ttft_ms"] - percentiles[98]),
        (len(arrivals) - 1) / (max(arrivals) - min(arrivals)) * 1e3,
        result.cpu_s / (len(requests) * load.output_len) * 1e6,
    ]


def main() -> None:
    parser = clients.parser(__doc__)
    for peer in ("--vllm-bench", "--vllm", "--aiperf"):
        parser.add_argument(peer, type=os.path.abspath)
    parser.add_argument("--rates", type=float, nargs="+", default=[16, 200, 500])
    parser.add_argument("--seconds", type=float, default=10, help="of sending, in each run")
    parser.add_argument("--tokens", type=int, default=100, help="in each reply")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--python-runs", type=int, default=1, help="for the two slow peers")
    args = parser.parse_args()

    ours = [args.loadgen, "serve-bench", "--busy-poll"]
    programs = [
        ("loadgen", clients.vllm_style, [*ours, "off"], args.runs),
        ("loadgen, polling", clients.vllm_style, [*ours, "on"], args.runs),
        ("loadgen, sampling", clients.vllm_style, [*ours, "off", "--server-pid", PID], args.runs),
        ("vllm-bench", clients.vllm_style, [args.vllm_bench], args.runs),
        ("`vllm bench serve`", clients.vllm_style, [args.vllm, "bench", "serve"], args.python_runs),
        ("AIPerf", clients.aiperf, [args.aiperf], args.python_runs),
    ]
    print_header("Req/s", "Client", "Runs", "Median error", "P99 error", "Arrived/s", "CPU µs/token")
    for rate in args.rates:
        rounds = defaultdict(list)
        for turn in range(args.runs):
            for name, run, program, runs in programs[:: -1 if turn % 2 else 1]:
                if program[0] and turn < runs:
                    with clients.stopwatch(TTFT_MS, ITL_MS) as server:
                        command = [str(server.process.pid) if word == PID else word for word in program]
                        load = Load(
                            server.url,
                            "mock",
                            args.tokenizer,
                            rate,
                            int(rate * args.seconds),
                            output_len=args.tokens,
                            seed=turn,
                        )
                        rounds[name].append(measure(partial(run, command, core=1), load))
                    print(rate, name, *(f"{value:.3f}" for value in rounds[name][-1]), file=sys.stderr)
        for name, rows in rounds.items():
            median, p99, arrived, cpu = map(statistics.median, zip(*rows))
            figures = f"{median:.3f} ms", f"{p99:.3f} ms", f"{arrived:.1f}", f"{cpu:.1f}"
            print_row(f"{rate:g}", name, len(rows), *figures)


if __name__ == "__main__":
    main()
