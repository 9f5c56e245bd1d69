#!/usr/bin/env python3
"""Measure how well `report history` places change points, and how it and `report html` scale.

    scripts/bench_history.py accuracy    in a Python that has apache-otava, to compare it with ours
    scripts/bench_history.py scale

All figures that the histories hold are synthetic. Exit 1: a goal was missed.
"""

import argparse
import importlib.util
import json
import math
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from pathlib import Path

import servers
from servers import print_header, print_row

NIGHTS = 60
NOISE = 0.03
FIRST_NIGHT = datetime(2025, 1, 1, 2, tzinfo=timezone.utc)
SCALE_RUNS = 3650

Series = list[float]
# Each series' change points, as the first night after each.
Detector = Callable[[list[Series]], list[list[int]]]


def ours(report: Path, *flags: str) -> Detector:
    def detect(histories: list[Series]) -> list[list[int]]:
        entries = [
            {
                "commit": {"id": f"{night:07}"},
                "date": (FIRST_NIGHT + timedelta(days=night)).timestamp() * 1000,
                "benches": [
                    {"name": f"{number}/median_ttft_ms", "value": series[night], "unit": "ms"}
                    for number, series in enumerate(histories)
                ],
            }
            for night in range(NIGHTS)
        ]
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump({"entries": {"Benchmark": entries}}, file)
            file.flush()
            printed = servers.output_of([report, "history", file.name, "--format", "json", *flags])
        found: list[list[int]] = [[] for _ in histories]
        for point in json.loads(printed)["change_points"]:
            found[int(point["scenario"].split()[-1])].append(int(point["label"]))
        return found

    return detect


def otava(min_magnitude: float) -> Detector:
    from otava.analysis import compute_change_points

    def detect(histories: list[Series]) -> list[list[int]]:
        found = (compute_change_points(series, min_magnitude=min_magnitude)[0] for series in histories)
        return [[point.index for point in points] for points in found]

    return detect


def accuracy(args: argparse.Namespace) -> bool:
    report, count, draw = args.bin / "report", args.histories, random.Random(0)
    steps = [draw.randint(5, NIGHTS - 5) for _ in range(count)]

    def histories(level: Callable[[int, int], float]) -> list[Series]:
        return [[30 * level(n, at) * math.exp(draw.gauss(0, NOISE)) for n in range(NIGHTS)] for at in steps]

    stepped = histories(lambda night, at: 1.1 if night >= at else 1.0)
    flat = histories(lambda night, at: 1.0)
    spiked = histories(lambda night, at: 1.4 if night == at else 1.0)
    creeping = histories(lambda night, at: 1 + 0.1 * night / NIGHTS)
    detectors = {"servemark": ours(report), "servemark, `--threshold 0`": ours(report, "--threshold", "0")}
    if importlib.util.find_spec("otava"):
        detectors |= {"Otava, defaults": otava(0.0), "Otava, magnitude 5%": otava(0.05)}
    print(f"{count} histories of each kind, {NIGHTS} nights, {NOISE:.0%} noise\n")
    print_header(
        "",
        "10% step placed within a night",
        "flat, any change",
        "one 40% spike, any change",
        "10% creep seen",
    )
    shares = {}
    for name, detect in detectors.items():
        placed = sum(any(abs(n - at) <= 1 for n in found) for found, at in zip(detect(stepped), steps))
        seen = [sum(map(bool, detect(kind))) for kind in (flat, spiked, creeping)]
        shares[name] = [hits / count for hits in (placed, *seen)]
        print_row(name, *(f"{share:.1%}" for share in shares[name]))
    return bool(shares["servemark"][0] >= 0.9 and shares["servemark"][1] <= 0.05)


def fill(store: Path, template: Path, runs: int, scenarios: int) -> None:
    """Copies one real run, histograms and all, with noise and a step of 10% every 90 nights."""
    draw, run = random.Random(0), json.loads((template / "run.json").read_text())
    figures = run["metrics"]
    # Python indents slowly, so what never changes is laid out once.
    varied = ("id", "label", "started_at", "scenario", "metrics")
    rest = json.dumps({key: run[key] for key in run if key not in varied}, indent=2).removeprefix("{")
    for number in range(runs):
        night = number // scenarios
        factor = 1.1 ** (night // 90 % 2) * math.exp(draw.gauss(0, NOISE))
        run |= {"id": f"{number:08x}", "label": f"v1.{night}"}
        run["started_at"] = (FIRST_NIGHT + timedelta(days=night)).isoformat()
        run["scenario"]["request_rate"] = 1 + number % scenarios
        run["metrics"] = {k: v * factor if v and k.endswith("_ms") else v for k, v in figures.items()}
        folder = store / run["label"] / run["id"]
        folder.mkdir(parents=True)
        (folder / "run.json").write_text(json.dumps({key: run[key] for key in varied})[:-1] + "," + rest)
        (folder / "requests.jsonl").hardlink_to(template / "requests.jsonl")


def seconds(command: list[str | Path]) -> float:
    def once() -> float:
        start = time.perf_counter()
        servers.output_of(command)
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(3))


def scale(args: argparse.Namespace) -> bool:
    report, met = args.bin / "report", True
    print_header("Runs", "Scenarios", "`report history` s", "`report html` s")
    with tempfile.TemporaryDirectory() as work:
        load = [
            "--engine-args",
            "--device sim --sim-step-ms 3",
            "--request-rate",
            "50",
            "--num-prompts",
            "200",
        ]
        servers.loadgen(args.bin, ["serve-bench", *load], Path(work))
        template = next(Path(work).glob("*/*/run.json")).parent
        for runs, scenarios in [(times * SCALE_RUNS, many) for many in (10, 1) for times in (1, 4)]:
            with tempfile.TemporaryDirectory(dir=work) as store:
                fill(Path(store), template, runs, scenarios)
                history = seconds([report, "history", "--store", store])
                html = seconds([report, "html", "--store", store, "--out", f"{work}/site"])
            print_row(f"{runs:,}", scenarios, f"{history:.2f}", f"{html:.2f}")
            met &= history < 2 * runs / SCALE_RUNS and html < 5 * runs / SCALE_RUNS
    return met


if __name__ == "__main__":
    parser = servers.parser(__doc__)
    parser.add_argument("benchmark", choices=["accuracy", "scale"])
    parser.add_argument("--histories", type=int, default=500, help="for accuracy: how many of each kind")
    servers.main(parser, lambda args: accuracy(args) if args.benchmark == "accuracy" else scale(args))
