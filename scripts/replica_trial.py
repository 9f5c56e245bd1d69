#!/usr/bin/env python3
"""Count the replicas for a target rate on the simulated engine, and then try that many and a quarter fewer.

    scripts/replica_trial.py [--target-rate 150]

Each replica gets arrivals of its own, as behind a router that chooses at random.
Exit 1: the count missed the SLOs, or a quarter fewer met them. Exit 2: a command failed.
"""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import servers

ENGINE = "--device sim --max-num-seqs 4"
LOAD = [
    "--engine-args",
    ENGINE,
    "--input-len",
    "64",
    "--output-len",
    "16",
    "--goodput",
    "ttft:300",
    "tpot:50",
]
ATTAINMENT = 95


def attainment(args: argparse.Namespace, replicas: int, scratch: Path) -> float:
    """The percentage of all requests that met the SLOs, on so many replicas at once."""

    def serve(seed: int) -> float:
        result = scratch / f"{replicas}-{seed}.json"
        pace = f"--request-rate {args.target_rate / replicas} --duration {args.seconds} --seed {seed}".split()
        output: list[str | Path] = ["--store", scratch, "--result-filename", result]
        servers.output_of([args.bin / "loadgen", "serve-bench", *LOAD, *pace, *output])
        return float(json.loads(result.read_text())["slo_attainment"])

    with ThreadPoolExecutor(replicas) as pool:
        return sum(pool.map(serve, range(1, replicas + 1))) / replicas


def main(args: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        search = (
            f"--find-capacity --request-rate 10 --num-prompts 150 --target-rate {args.target_rate}".split()
        )
        output: list[str | Path] = ["--store", scratch, "--csv", scratch / "sweep.csv", "--format", "json"]
        found = json.loads(servers.output_of([args.bin / "loadgen", "sweep", *LOAD, *search, *output]))
        print(found["conclusion"], flush=True)
        count = int(found["capacity"]["replicas"])
        shares = []
        for replicas in (count, round(0.75 * count)):
            shares.append(attainment(args, replicas, scratch))
            print(
                f"{replicas} simulated replicas met the SLOs in {shares[-1]:.1f}% of the requests.",
                flush=True,
            )
    return shares[0] >= ATTAINMENT > shares[1]


if __name__ == "__main__":
    parser = servers.parser(__doc__)
    parser.add_argument("--target-rate", type=float, default=150)
    parser.add_argument("--seconds", type=int, default=40, help="how long each fleet is tried")
    servers.main(parser, main)
