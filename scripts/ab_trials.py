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
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import servers

ALARMS = ("regression", "suspected")
SIM = "--device sim --sim-step-ms 10 --sim-token-us 50 --sim-jitter 3"
SIM_LOAD = "--dataset-name random --input-len 256 --output-len 8 --num-prompts 25 --request-rate 10"
DELAY = "--sim-request-ms 4.5"
CPU_LOAD = "--dataset-name random --input-len 16 --output-len 16 --num-prompts 8"
HARMFUL = "--max-num-seqs 1"

Result = dict[str, Any]


def serve(args: argparse.Namespace, flags: str) -> str:
    return f"{shlex.quote(str(args.bin / 'engine'))} serve --port {{port}} {flags}"


def loadgen(args: argparse.Namespace, arguments: list[str], load: str) -> Any:
    with tempfile.TemporaryDirectory() as store:
        command = [args.bin / "loadgen", *arguments, *load.split(), "--format", "json", "--store", store]
        return json.loads(servers.output_of(command, (0, 1)))


def ab(args: argparse.Namespace, base: str, candidate: str, load: str) -> Any:
    sides = ["--base-cmd", serve(args, base), "--candidate-cmd", serve(args, candidate)]
    result = loadgen(args, ["ab", *sides], load)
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


def sim(args: argparse.Namespace) -> bool:
    def compare(candidate: str, times: int) -> list[Result]:
        with ThreadPoolExecutor(args.side_by_side) as pool:
            return list(pool.map(lambda _: ab(args, SIM, candidate, SIM_LOAD), range(times)))

    false_alarms = alarms("itself", compare(SIM, 20))
    caught = alarms(DELAY, compare(f"{SIM} {DELAY}", 10))
    return false_alarms <= 2 and caught >= 9


def bisect(args: argparse.Namespace) -> bool:
    server = serve(args, f"{SIM} $([ {{version}} -ge {args.planted} ] && echo {DELAY})")
    result = loadgen(args, ["bisect", "--versions", "1,2,3,4,5,6,7,8", "--server-cmd", server], SIM_LOAD)
    for step in result["steps"]:
        print(f"  {step['version']} is {step['finding']}: {step['headline']}")
    print(f"planted {args.planted}; {result['headline']}")
    return bool(result["first_bad"] == str(args.planted))


def disturb() -> None:
    """Keeps one core busy and then sleeps, for 2 to 8 seconds each, until its parent exits."""
    draws, parent = random.Random(0), multiprocessing.parent_process()
    while parent is not None and parent.is_alive():
        until = time.monotonic() + draws.uniform(2, 8)
        while time.monotonic() < until:
            pass
        time.sleep(draws.uniform(2, 8))


def cpu(args: argparse.Namespace) -> bool:
    multiprocessing.Process(target=disturb, daemon=True).start()
    flags = f"--device cpu --model {shlex.quote(args.model)}"
    caught = alarms(HARMFUL, [ab(args, flags, f"{flags} {HARMFUL}", CPU_LOAD)])
    false_alarms = alarms("itself", [ab(args, flags, flags, CPU_LOAD)])
    return caught == 1 and false_alarms == 0


if __name__ == "__main__":
    trials = {"sim": sim, "bisect": bisect, "cpu": cpu}
    parser = servers.parser(__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--side-by-side", type=int, default=5, help="for sim: comparisons at a time")
    parser.add_argument("--planted", type=int, default=6, choices=range(2, 9), help="for bisect")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for cpu")
    servers.main(parser, lambda args: trials[args.trial](args))
