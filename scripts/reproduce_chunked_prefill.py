#!/usr/bin/env python3
"""Chunked prefill against prefill-first batching: what it does to median TTFT and to the tails. Simulated.

The costs are those of a 70B model on four H100s at half their peak: a step reads 140 GB at 6.7 TB/s, and a
token takes 140 GFLOP at 2 PFLOP/s. 500 ShareGPT requests come at the published 32 a second, and at half that.
"""

from concurrent.futures import ThreadPoolExecutor

import reproduction
from servers import print_header, print_row

ENGINE = "--sim-step-ms 21 --sim-token-us 70 --max-model-len 8192"
RATES = (16, 32)
SCHEDULERS = {
    "prefill first": "--no-enable-chunked-prefill",
    **{f"chunks of {tokens}": f"--max-num-batched-tokens {tokens}" for tokens in (512, 256)},
}
METRICS = {
    "median_ttft_ms": "Median TTFT",
    "p99_ttft_ms": "P99 TTFT",
    "p99_tpot_ms": "P99 TPOT",
    "p99_itl_ms": "P99 ITL",
}


def reproduce(lab: reproduction.Lab) -> None:
    print_header(
        "Requests/s", "Scheduler", *(f"{title}, ms" for title in METRICS.values()), "Output tokens/s"
    )
    engines, runs = [f"{ENGINE} {flags}" for flags in SCHEDULERS.values()], {}
    for rate in RATES:
        loads = [f"--request-rate {rate} --num-prompts 500"] * len(engines)
        # The simulators sleep nearly all the time, so they can share a machine.
        with ThreadPoolExecutor(len(engines)) as pool:
            runs[rate] = list(pool.map(lab.run, engines, loads))
        for name, run in zip(SCHEDULERS, runs[rate], strict=True):
            print_row(rate, name, *(f"{run[key]:.0f}" for key in [*METRICS, "output_throughput"]))
    with lab.chart("Chunked prefill against prefill-first batching", len(METRICS), len(RATES)) as grid:
        for row, rate in zip(grid, RATES, strict=True):
            row[0].set_ylabel(f"{rate} requests/s", fontweight="bold")
            for panel, (key, title) in zip(row, METRICS.items(), strict=True):
                bars = panel.barh(
                    list(SCHEDULERS), [run[key] for run in runs[rate]], color=["C1", "C0", "C0"]
                )
                panel.bar_label(bars, fmt="%.0f", padding=3)
                panel.set_title(f"{title}, ms")
                panel.margins(x=0.3)
                panel.invert_yaxis()
                panel.tick_params(labelleft=panel is row[0])


if __name__ == "__main__":
    reproduction.main(__doc__, "chunked-prefill", reproduce)
