#!/usr/bin/env python3
"""Send a million requests twice to a server that answers at once, and compare the runs. Linux, two cores.

    scripts/bench_million.py [--vllm-bench PATH] [--sharegpt]

Exit 1: a request failed, a run took 200 MB, or `report diff` took ten seconds.
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import clients
from servers import print_header, print_row

MAX_MB, MAX_DIFF_SECONDS = 200, 10


def main() -> int:
    parser = clients.parser(__doc__)
    parser.add_argument("--vllm-bench", type=os.path.abspath)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--sharegpt", action="store_true", help="ShareGPT's lengths, not 32 in and 10 out")
    args = parser.parse_args()

    passed, cap = True, ["--max-concurrency", "64"]
    print_header("Command", "Failed", "Output tokens", "Wall s", "Peak MB")
    with tempfile.TemporaryDirectory() as store, clients.stopwatch(0, 0) as server:
        load = clients.Load(server.url, "mock", args.tokenizer, math.inf, args.requests, output_len=10)

        def measure(name: str, program: list[str]) -> clients.Result:
            if args.sharegpt and program[0] == args.loadgen:
                flags = f"--base-url {server.url} --num-prompts {args.requests} --result-filename out.json".split()
                result = clients.run([*program, *cap, *flags], "out.json", core=1)
            else:
                result = clients.vllm_style([*program, *cap], load, core=1)
            counts = result.figures["failed"], result.figures["total_output_tokens"]
            print_row(name, *counts, f"{result.wall_s:.1f}", f"{result.peak_mb:.0f}")
            return result

        for label in "ab":
            result = measure("loadgen", [args.loadgen, "serve-bench", "--store", store, "--label", label])
            passed &= result.figures["completed"] == args.requests and result.peak_mb < MAX_MB
        if args.vllm_bench and not args.sharegpt:
            measure("vllm-bench", [args.vllm_bench])

        report, started = Path(args.loadgen).with_name("report"), time.monotonic()
        diff = subprocess.Popen([report, "diff", "a", "b", "--store", store], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(diff.pid, 0)
        wall = time.monotonic() - started
        print_row("report diff", "", "", f"{wall:.1f}", f"{usage.ru_maxrss * 1024 / 1e6:.0f}")
        passed &= os.waitstatus_to_exitcode(status) in (0, 1) and wall < MAX_DIFF_SECONDS
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
