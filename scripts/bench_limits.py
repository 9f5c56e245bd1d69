#!/usr/bin/env python3
"""Check that input past each limit is refused quickly, and that ten times the input takes at most twelve times as long.

Every command runs with its memory capped at 2 GB. All input is synthetic. Linux only.
Exit 1: a goal was missed. Exit 2: a command failed.
"""

import argparse
import gzip
import json
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import bench_history
import servers
from servers import print_header, print_row

MEMORY_CAP = 2 << 30
MIB = 1 << 20
ENGINE = "--device sim --sim-step-ms 0 --sim-token-us 0"

Command = list[str | Path]


@dataclass(frozen=True)
class Ended:
    code: int
    seconds: float
    peak_mb: float
    last_line: str


def run(command: Command) -> Ended:
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        last_line = (log.read().strip().splitlines() or [""])[-1]
    return Ended(os.waitstatus_to_exitcode(status), seconds, usage.ru_maxrss / 1e3, last_line)


def repeated(name: str, head: str, piece: str, times: int, tail: str = "") -> str:
    """Writes a large file a piece at a time, since a child's peak memory starts at its parent's."""
    with open(name, "w") as file:
        file.write(head)
        file.writelines(piece for _ in range(times))
        file.write(tail)
    return name


def bench(args: argparse.Namespace, kind: str, path: str) -> Command:
    load = ["--dataset-name", kind, "--dataset-path", path, "--num-prompts", "100"]
    return [args.bin / "loadgen", "serve-bench", "--engine-args", ENGINE, *load]


def limits(args: argparse.Namespace) -> bool:
    words, loadgen = "word " * (MIB // 5), args.bin / "loadgen"
    imports: Command = [args.bin / "report", "import", "--label", "v1"]
    with gzip.open("packed.gz", "wt", compresslevel=6) as packed:
        packed.writelines(" " * MIB for _ in range(300))
    # Each case has a part of the message that names its limit.
    cases: list[tuple[str, Command, str]] = [
        (
            "a row of 70 MiB",
            bench(args, "custom", repeated("row", '{"prompt": "', words, 70, '"}')),
            "64 MiB",
        ),
        (
            "a prompt of 56 MiB",
            bench(args, "custom", repeated("text", '{"prompt": "', words, 56, '"}')),
            "8 MiB",
        ),
        (
            "ten million values",
            bench(args, "custom", repeated("many", '{"prompt": [', "0," * 1000, 10_000, "0]}")),
            "values",
        ),
        ("JSON 1,000 deep", bench(args, "custom", repeated("deep", '{"prompt": ', "[", 1000)), "64"),
        (
            "a prompt of 2^30 tokens",
            bench(
                args,
                "trace",
                repeated("long", "", '{"timestamp": 0, "input_length": 1073741824, "output_length": 1}', 1),
            ),
            "limit",
        ),
        ("an endless result", [*imports, "/dev/zero"], "512 MiB"),
        ("gzip that grows 1,000-fold", [*imports, "packed.gz"], "200"),
        ("an endless suite", [loadgen, "suite", "/dev/zero", "--dry-run"], "1 MiB"),
        ("a billion requests a second", [loadgen, "sweep", "--request-rates", "1e9"], "1000000"),
    ]
    print_header("Past a limit", "Exit", "s", "Peak MB", "Message")
    met = True
    for name, command, limit in cases:
        ended = run(command)
        print_row(name, ended.code, f"{ended.seconds:.2f}", f"{ended.peak_mb:.0f}", ended.last_line[:160])
        met &= ended.code == 2 and ended.seconds < 5 and limit in ended.last_line
    return met


def scale(args: argparse.Namespace) -> bool:
    report = args.bin / "report"
    load = ["--engine-args", ENGINE, "--num-prompts", "200", "--output-len", "100"]
    servers.loadgen(args.bin, ["serve-bench", *load], Path("one"))
    template = next(Path("one").glob("*/*/run.json")).parent
    for times in (1, 10):
        Path(f"store-{times}").mkdir()
        bench_history.fill(Path(f"store-{times}"), template, 365 * times, 10)

    def dataset(times: int) -> Command:
        row = json.dumps({"prompt": "How do I sort a list of names? " * 30, "output_tokens": 2}) + "\n"
        return bench(args, "custom", repeated("rows.jsonl", "", row, 50_000 * times))

    def results(times: int) -> Command:
        with open("results.jsonl", "w") as file:
            file.writelines(
                json.dumps({"request_rate": rate, "completed": 200, "median_ttft_ms": 20 + rate}) + "\n"
                for rate in range(1, 300 * times + 1)
            )
        return [report, "import", "results.jsonl", "--label", "v1", "--store", f"imported-{times}"]

    def on_store(*words: str) -> Callable[[int], Command]:
        return lambda times: [report, *words, "--store", f"store-{times}"]

    cases = [
        ("a dataset of 50,000 rows", dataset),
        ("an import of 300 results", results),
        ("`history` of 365 runs", on_store("history")),
        ("`export --requests` of 365 runs", on_store("export", "--requests", "--out", "all.csv")),
    ]
    print_header("Usual size", "s", "At ten times, s", "Ratio", "Peak MB", "At ten times, MB")
    met = True
    for name, command in cases:
        usual, large = (run(command(times)) for times in (1, 10))
        if usual.code or large.code:
            raise servers.ScriptError(f"{name}: {usual.last_line} {large.last_line}")
        ratio = large.seconds / usual.seconds
        print_row(
            name,
            f"{usual.seconds:.2f}",
            f"{large.seconds:.2f}",
            f"{ratio:.1f}",
            f"{usual.peak_mb:.0f}",
            f"{large.peak_mb:.0f}",
        )
        met &= ratio <= 12
    return met


def both(args: argparse.Namespace) -> bool:
    args.bin = args.bin.resolve()
    # The commands inherit the cap.
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        return all([limits(args), scale(args)])


if __name__ == "__main__":
    servers.main(servers.parser(__doc__), both)
