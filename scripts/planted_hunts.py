#!/usr/bin/env python3
"""Plants hidden losses in hiding_server.py, and checks that `loadgen hunt` finds each with its true trigger.

    scripts/planted_hunts.py [--budget 10m] [--jobs 3] [--only NAME ...]

For each loss, a plain `ab` must pass, the hunt must name the trigger and nothing more, and its printed command must
exit with 1. The server is simulated and mostly sleeps, so several hunts can run at once.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import servers

SERVER = f"{sys.executable} {Path(__file__).resolve().with_name('hiding_server.py')} --port {{port}}"
PLAIN = "--input-len 128 --output-len 16 --max-concurrency 2 --num-prompts 12"
# A level must be past its bound, and within twice that.
TRIGGERS: dict[str, dict[str, str | int]] = {
    "sampling": {"feature": "sampling"},
    "stop": {"feature": "stop"},
    "schema": {"feature": "json_schema"},
    "unicode": {"feature": "unicode"},
    "logprobs-and-penalties": {"feature": "penalties+logprobs"},
    "tools-and-seed": {"feature": "seed+tools"},
    "long-prompt": {"min_input_len": 700},
    "long-reply": {"min_output_len": 24},
    "crowd": {"min_concurrency": 8},
    "bias-in-a-crowd": {"feature": "logit_bias", "min_concurrency": 2},
    "cold-cache": {"feature": "prefix"},
}


def is_true(found: dict[str, Any], planted: dict[str, str | int]) -> bool:
    return found.keys() == planted.keys() and all(
        found[key] == value if isinstance(value, str) else value < found[key] <= 2 * value
        for key, value in planted.items()
    )


def trial(loss: str, args: argparse.Namespace) -> bool:
    sides = f"--base-cmd '{SERVER} --loss {loss} --fixed' --candidate-cmd '{SERVER} --loss {loss}'"
    variables = {**os.environ, "PATH": f"{args.bin.resolve()}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:

        def shell(line: str) -> subprocess.CompletedProcess[str]:
            return subprocess.run(
                line, shell=True, cwd=folder, env=variables, capture_output=True, text=True, check=False
            )

        plain = shell(f"loadgen ab {sides} {PLAIN}").returncode
        began = time.monotonic()
        hunt = shell(f"loadgen hunt {sides} --budget {args.budget} --format json")
        seconds = time.monotonic() - began
        if hunt.returncode > 1:
            raise servers.ScriptError(hunt.stderr[-2000:])
        findings = json.loads(hunt.stdout)["findings"]
        pasted = [shell(finding["command"]).returncode for finding in findings]
    passed = plain == 0 and pasted == [1] and is_true(findings[0]["trigger"], TRIGGERS[loss])
    found = "; ".join(
        f"{json.dumps(one['trigger'])} {one['change_percent']:+.0f}% in {one['metric']}" for one in findings
    )
    servers.print_row(loss, plain, found or "nothing", f"{seconds:.0f}", pasted, "ok" if passed else "MISSED")
    return passed


def run(args: argparse.Namespace) -> bool:
    servers.print_header("Loss (simulated)", "Plain ab exits", "Found", "Seconds", "Pasted exits", "Result")
    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(lambda loss: trial(loss, args), args.only))
    print(f"{sum(results)} of {len(results)} were found.")
    return sum(results) >= 0.9 * len(results)


if __name__ == "__main__":
    flags = servers.parser(__doc__)
    flags.add_argument("--budget", default="10m")
    flags.add_argument("--jobs", type=int, default=3)
    flags.add_argument("--only", nargs="+", choices=TRIGGERS, default=list(TRIGGERS))
    servers.main(flags, run)
