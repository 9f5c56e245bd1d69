#!/usr/bin/env python3
"""Run the shipped batch scripts on a Slurm cluster, against a simulated server on this machine.

    scripts/slurm_trial.py

It needs sbatch, one node that is this machine, and numpy. Exit 1: the merged run is not the one that a single
client makes, or the suite's night is not whole.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy

import servers

CI = Path(__file__).resolve().parent.parent / "ci"
SUITE = """
num_prompts = 10
random_input_len = 32
[servers.sim]
engine = "--device sim"
[scenarios.short]
random_output_len = 4
[scenarios.medium]
random_output_len = 8
[scenarios.long]
random_output_len = 16
"""
Json = dict[str, Any]


def stored(label: str) -> list[tuple[Json, list[Json]]]:
    def read(folder: Path) -> tuple[Json, list[Json]]:
        lines = (folder / "requests.jsonl").read_text().splitlines()
        return json.loads((folder / "run.json").read_text()), [json.loads(line) for line in lines]

    return [read(folder) for folder in Path("runs", label).iterdir()]


def percentiles_match(merged: Json, pooled: list[Json]) -> bool:
    latencies = {"ttft": [r["chunks_us"][0] for r in pooled], "e2el": [r["chunks_us"][-1] for r in pooled]}
    latencies["tpot"] = [
        (r["chunks_us"][-1] - r["chunks_us"][0]) / (r["tokens"]["output"] - 1)
        for r in pooled
        if len(r["chunks_us"]) > 1
    ]
    return all(
        # A TPOT is in whole nanoseconds.
        abs(merged["metrics"][f"{name}_{key}_ms"] - numpy.percentile(values, percent) / 1e3) <= 1e-6
        for key, values in latencies.items()
        for name, percent in [("median", 50), ("p90", 90), ("p95", 95), ("p99", 99)]
    )


def run(args: argparse.Namespace) -> bool:
    os.environ.update(PATH=f"{args.bin.resolve()}:{os.environ['PATH']}", SERVEMARK_LEAD="10")
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.serving(["engine", "serve", "--device", "sim"]) as server,
    ):
        os.chdir(folder)
        load = ["--base-url", server.url, "--request-rate", "16", "--num-prompts", "200"]
        servers.output_of(["loadgen", "serve-bench", *load, "--label", "single"])
        servers.output_of(["sbatch", "--wait", CI / "shards.sbatch", *load, "--label", "sharded"])
        ((single, alone),) = stored("single")
        ((merged, joined),) = (one for one in stored("sharded") if "merged_from" in one[0])
        shards = [records for shard, records in stored("sharded") if "shard" in shard]
        pooled = sorted((record for records in shards for record in records), key=lambda r: r["index"])

        def asked(records: list[Json]) -> list[Any]:
            return [(r["index"], r["intended_us"], r["tokens"]["input"], r["max_tokens"]) for r in records]

        Path("suite.toml").write_text(SUITE)
        servers.output_of(["sbatch", "--wait", CI / "suite.sbatch", "suite.toml", "--label", "night"])
        places = [one["suite"] for one, _ in stored("night")]
        servers.output_of(["report", "check"])
        findings = {
            "two shards sent 100 requests each": [len(records) for records in shards] == [100, 100],
            "the merged run is complete": merged["status"] == "complete",
            "it has one client's plan": merged["workload"]["plan_hash"] == single["workload"]["plan_hash"],
            "it has that client's requests and intended times": asked(joined) == asked(alone),
            "its records are the shards'": joined == pooled,
            "its percentiles are numpy's of those": percentiles_match(merged, pooled),
            "the array ran each scenario once": sorted(p["scenario"] for p in places)
            == ["long", "medium", "short"],
            "the array's runs are one night": len({place["night"] for place in places}) == 1,
        }
    return servers.print_checks(findings)


if __name__ == "__main__":
    servers.main(servers.parser(__doc__), run)
