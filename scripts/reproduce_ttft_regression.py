#!/usr/bin/env python3
"""A release whose TTFT gets worse while its TPOT gets better, and what `report diff` says. Simulated.

The hypothesis for vLLM v0.5.4 to v0.6.2 was asynchronous output processing. So one candidate turns on only
that, and another also adds a fixed cost to each request. The costs are inputs that we set. The
load is the published one: 30 ShareGPT requests at 1 a second. Each side runs four times.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import reproduction
import servers

ENGINE = "--sim-step-ms 12 --sim-token-us 70 --sim-output-us 500"
LOAD = "--request-rate 1 --num-prompts 30"
REPEATS = 4
VERSIONS = {
    "base": "--no-async-output-proc",
    "async": "--async-output-proc",
    "async-and-5ms": "--async-output-proc --sim-request-ms 5",
}
METRICS = {"median_ttft_ms": "Median TTFT", "median_tpot_ms": "Median TPOT"}


def reproduce(lab: reproduction.Lab) -> None:
    def measure(label: str) -> list[dict[str, float]]:
        return [lab.run(f"{ENGINE} {VERSIONS[label]}", f"{LOAD} --label {label}") for _ in range(REPEATS)]

    # The simulators sleep nearly all the time, so they can share a machine.
    with ThreadPoolExecutor(len(VERSIONS)) as pool:
        runs = dict(zip(VERSIONS, pool.map(measure, VERSIONS), strict=True))
    verdicts = {"base": ""}
    for label in list(VERSIONS)[1:]:
        diff = [str(lab.bin / "report"), "diff", "base", label, "--store", str(lab.store)]
        print(f"$ report diff base {label}\n{servers.output_of(diff, (0, 1))}")
        verdicts[label] = json.loads(servers.output_of([*diff, "--format", "json"], (0, 1)))["verdict"]
    with lab.chart("TTFT and TPOT of three versions, and the verdict of report diff", len(METRICS)) as panels:
        for panel, (key, title) in zip(panels, METRICS.items(), strict=True):
            for place, side in enumerate(runs.values()):
                values = [run[key] for run in side]
                bar = panel.bar(place, sum(values) / REPEATS, color=f"C{place}", alpha=0.6)
                panel.bar_label(bar, fmt="%.1f", label_type="center")
                panel.plot([place + (i - 1.5) / 10 for i in range(REPEATS)], values, "k.")
            panel.set_xticks(range(len(runs)), [f"{label}\n{verdicts[label]}" for label in runs])
            panel.set(title=f"{title}; a dot for each run", ylabel="ms")


if __name__ == "__main__":
    reproduction.main(__doc__, "ttft-regression", reproduce)
