#!/usr/bin/env python3
"""Try `loadgen ab` on two server commands again and again, while a busy loop comes and goes beside them.

    duet_trials.py --base-cmd 'llama-server -m smol.gguf -t 1 --port {port}'
    duet_trials.py --base-cmd '… -m smol.gguf --alias smol' --candidate-cmd '… -m deeper.gguf --alias smol'
    duet_trials.py --base-cmd '…' --plant leak_kb=20 --ab-flags='--num-prompts 240'

With no --candidate-cmd, the server is compared with itself. --plant adds a cost to each of the candidate's requests:
leak_kb, sleep_us or work_percent. `gate_trials.py models` writes checkpoints with added layers.
Exit 1: fewer tries than --at-least ended as --expect says. Exit 2: a command failed.
"""

import argparse
import json
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import Any

import servers

LOAD = "--input-len 8 --output-len 4 --num-prompts 8 --max-concurrency 1"
MEMORY = ("peak_memory_mb", "memory_growth_kb_per_request")
# The busy loop runs, and then rests, for a random time within these seconds.
PHASE_S = (1.0, 6.0)


@contextmanager
def busy_loop_that_comes_and_goes() -> Iterator[None]:
    stop = Event()

    def come_and_go() -> None:
        phases = random.Random(0)
        while not stop.wait(phases.uniform(*PHASE_S)):
            with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as loop:
                stop.wait(phases.uniform(*PHASE_S))
                loop.kill()

    thread = Thread(target=come_and_go)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def with_planted_cost(command: str, cost: str, scratch: Path) -> str:
    library = scratch / "planted_costs.so"
    servers.output_of(
        ["cc", "-O2", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("planted_costs.c")]
    )
    return f"LD_PRELOAD={shlex.quote(str(library))} PLANTED_{cost.upper()} {command}"


def outcome(result: Any) -> str:
    if result["verdict"] in servers.ALARMS:
        return "alarm"
    return "no-pass" if result["gaps"] else str(result["verdict"])


def run_trials(args: argparse.Namespace, scratch: Path) -> bool:
    candidate = args.candidate_cmd or args.base_cmd
    if args.plant:
        candidate = with_planted_cost(candidate, args.plant, scratch)
    sides = [
        "--base-cmd",
        args.base_cmd,
        "--candidate-cmd",
        candidate,
        "--store",
        args.store or scratch / "runs",
    ]
    command = [
        args.bin / "loadgen",
        "ab",
        *sides,
        *LOAD.split(),
        "--restart",
        "--format",
        "json",
        *args.ab_flags,
    ]

    outcomes: Counter[str] = Counter()
    cpu_changes = []
    memory_alarms = 0
    for _ in range(args.tries):
        began = time.monotonic()
        result = json.loads(servers.output_of(command, (0, 1, 2)))
        metrics = {metric["name"]: metric for metric in result["metrics"]}
        outcomes[outcome(result)] += 1
        cpu_changes.append(metrics[servers.CPU]["change_percent"])
        memory_alarms += any(metrics[name]["verdict"] in servers.ALARMS for name in MEMORY if name in metrics)
        took = f"{len(result['scenarios'][0]['base_runs'])} pairs, {time.monotonic() - began:.0f} s"
        print(f"{outcome(result)} ({took}; CPU {cpu_changes[-1]:+.2f}%): {result['headline']}", flush=True)
    print(f"{dict(outcomes)}; {memory_alarms} with an alarm on memory")
    print(
        f"CPU time: {statistics.mean(cpu_changes):+.2f}% on average, from {min(cpu_changes):+.2f} to {max(cpu_changes):+.2f}"
    )
    expected = outcomes[args.expect] + (outcomes["alarm"] if args.expect == "no-pass" else 0)
    return bool(expected >= args.at_least * args.tries)


def main(args: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as scratch, busy_loop_that_comes_and_goes():
        return run_trials(args, Path(scratch))


if __name__ == "__main__":
    parser = servers.parser(__doc__)
    parser.add_argument("--base-cmd", required=True)
    parser.add_argument("--candidate-cmd")
    parser.add_argument("--plant", metavar="COST=N")
    parser.add_argument("--ab-flags", type=shlex.split, default="--duet --threshold 2")
    parser.add_argument("--tries", type=int, default=10)
    parser.add_argument("--expect", choices=["unchanged", "alarm", "no-pass"], default="unchanged")
    parser.add_argument("--at-least", type=float, default=0.9, help="the share of the tries that must end so")
    parser.add_argument("--store", type=Path, help="keep the runs here")
    servers.main(parser, main)
