#!/usr/bin/env python3
"""Check `loadgen ab` and `loadgen bisect` on live servers whose true difference is known.

    cargo build --release
    scripts/ab_trials.py sim
    scripts/ab_trials.py bisect
    scripts/ab_trials.py cpu --model MODEL_FOLDER

`sim` compares a simulated server with itself 20 times, and 10 times with one whose TTFT is 4.5 ms longer.
`bisect` looks for that delay among eight versions. `cpu` runs a real model while another process loads the
machine on and off. Exit 1: a goal was missed. Exit 2: a command failed.
"""

import argparse
import json
import multiprocessing
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

ALARMS = ("regression", "suspected")
SIM = "--device sim --sim-step-ms 10 --sim-token-us 50 --sim-jitter 3"
SIM_LOAD = "--dataset-name random --input-len 256 --output-len 8 --num-prompts 25 --request-rate 10"
DELAY = "--sim-request-ms 4.5"
CPU_LOAD = "--dataset-name random --input-len 16 --output-len 16 --num-prompts 8"
HARMFUL = "--max-num-seqs 1"

Result = dict[str, Any]


@dataclass(frozen=True)
class Tools:
    loadgen: str
    engine: str

    def serve(self, flags: str) -> str:
        return f"{self.engine} serve --port {{port}} {flags}"

    def run(self, arguments: list[str], load: str) -> Result:
        with tempfile.TemporaryDirectory() as store:
            output = ["--format", "json", "--store", store]
            command = [*shlex.split(self.loadgen), *arguments, *load.split(), *output]
            ended = subprocess.run(command, capture_output=True, text=True, check=False)
        if ended.returncode not in (0, 1):
            print(ended.stderr, file=sys.stderr)
            sys.exit(2)
        result: Result = json.loads(ended.stdout)
        return result

    def ab(self, base: str, candidate: str, load: str) -> Result:
        result = self.run(
            ["ab", "--base-cmd", self.serve(base), "--candidate-cmd", self.serve(candidate)], load
        )
        print(f"  {result['verdict']} after {pairs(result)} pairs: {result['headline']}", flush=True)
        return result


def pairs(result: Result) -> int:
    return len(result["scenarios"][0]["base_runs"])


def alarms(name: str, results: list[Result]) -> int:
    """Prints what the comparisons said, and returns how many raised an alarm."""
    verdicts = Counter(result["verdict"] for result in results)
    ttfts = [next(m for m in result["metrics"] if m["name"] == "median_ttft_ms") for result in results]
    base, candidate = (statistics.median(ttft[side] for ttft in ttfts) for side in ("base", "candidate"))
    used = statistics.median(map(pairs, results))
    print(f"{name}: {dict(verdicts)}; median TTFT {base:.1f} and {candidate:.1f} ms; median {used} pairs")
    return sum(verdicts[verdict] for verdict in ALARMS)


def sim(tools: Tools, side_by_side: int) -> bool:
    def compare(candidate: str, times: int) -> list[Result]:
        with ThreadPoolExecutor(side_by_side) as pool:
            return list(pool.map(lambda _: tools.ab(SIM, candidate, SIM_LOAD), range(times)))

    false_alarms = alarms("itself", compare(SIM, 20))
    caught = alarms(DELAY, compare(f"{SIM} {DELAY}", 10))
    return false_alarms <= 2 and caught >= 9


def bisect(tools: Tools, planted: int) -> bool:
    server = tools.serve(f"{SIM} $([ {{version}} -ge {planted} ] && echo {DELAY})")
    result = tools.run(["bisect", "--versions", "1,2,3,4,5,6,7,8", "--server-cmd", server], SIM_LOAD)
    for step in result["steps"]:
        print(f"  {step['version']} is {step['finding']}: {step['headline']}")
    print(f"planted {planted}; {result['headline']}")
    return bool(result["first_bad"] == str(planted))


def disturb() -> None:
    """Takes one core and gives it back, for 2 to 8 seconds each, for as long as its parent lives."""
    spells, parent = random.Random(0), multiprocessing.parent_process()
    while parent is not None and parent.is_alive():
        until = time.monotonic() + spells.uniform(2, 8)
        while time.monotonic() < until:
            pass
        time.sleep(spells.uniform(2, 8))


def cpu(tools: Tools, model: str) -> bool:
    multiprocessing.Process(target=disturb, daemon=True).start()
    flags = f"--device cpu --model {shlex.quote(model)}"
    caught = alarms(HARMFUL, [tools.ab(flags, f"{flags} {HARMFUL}", CPU_LOAD)])
    false_alarms = alarms("itself", [tools.ab(flags, flags, CPU_LOAD)])
    return caught == 1 and false_alarms == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trial", choices=["sim", "bisect", "cpu"])
    parser.add_argument("--loadgen", default="target/release/loadgen", help="the command that runs loadgen")
    parser.add_argument("--engine", default="target/release/engine", help="the command that runs the engine")
    parser.add_argument("--side-by-side", type=int, default=5, help="for sim: comparisons at a time")
    parser.add_argument("--planted", type=int, default=6, choices=range(2, 9), help="for bisect")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for cpu")
    flags = parser.parse_args()
    tools = Tools(flags.loadgen, flags.engine)
    if flags.trial == "sim":
        met = sim(tools, flags.side_by_side)
    elif flags.trial == "bisect":
        met = bisect(tools, flags.planted)
    else:
        met = cpu(tools, flags.model)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
