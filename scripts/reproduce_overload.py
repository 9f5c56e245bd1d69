#!/usr/bin/env python3
"""Past capacity: flat throughput, growing TTFT, and what reordering gains and costs. Simulated.

ShareGPT requests arrive for 12 seconds at each rate. The highest rate is then run again with reordering.
"""

import statistics
from typing import Any

import reproduction
from servers import print_header, print_row

ENGINE = "--sim-step-ms 2 --sim-token-us 50 --max-num-seqs 32"
RATES = (10, 20, 30, 40, 50, 60)
SECONDS = 12
WINDOWS = (1, 5)
# Requests that are sent or answered together reach the other side in any order.
MARGIN_SECONDS = 0.1


def overtaken(run: dict[str, Any]) -> int:
    """How many requests got their first token well after one that was sent later."""
    count, earliest = 0, float("inf")
    for start, ttft in sorted(zip(run["start_times"], run["ttfts"], strict=True), reverse=True):
        count += start + ttft > earliest + MARGIN_SECONDS
        earliest = min(earliest, start + ttft)
    return count


def reproduce(lab: reproduction.Lab) -> None:
    def measure(rate: int, policy: str, flags: str = "") -> dict[str, Any]:
        run = lab.run(f"{ENGINE} {flags}", f"--request-rate {rate} --num-prompts {rate * SECONDS}")
        ttfts = (f"{figure(run['ttfts']):.2f}" for figure in (statistics.median, statistics.mean, max))
        passed = f"{overtaken(run)} of {run['completed']}"
        print_row(rate, policy, f"{run['output_throughput']:.0f}", *ttfts, passed)
        return run

    print_header("Requests/s", "Policy", "Output tokens/s", "Median TTFT, s", "Mean", "Longest", "Overtaken")
    sweep = [measure(rate, "fcfs") for rate in RATES]
    policies = {"fcfs": sweep[-1]}
    for window in WINDOWS:
        name, flags = (
            f"reorder, {window} s",
            f"--scheduler-policy reorder --scheduler-reorder-window {window}",
        )
        policies[name] = measure(RATES[-1], name, flags)

    with lab.chart("Past capacity, throughput is flat and TTFT follows the backlog", 3) as panels:
        flat, grows, order = panels
        flat.plot(RATES, [run["output_throughput"] for run in sweep], "o-")
        flat.set(title="Throughput", xlabel="requests a second", ylabel="output tokens a second", ylim=0)
        grows.plot(RATES, [run["median_ttft_ms"] / 1000 for run in sweep], "o-", label="median")
        grows.plot(RATES, [max(run["ttfts"]) for run in sweep], "o--", color="C0", alpha=0.5, label="longest")
        grows.set(title="TTFT", xlabel="requests a second", ylabel="seconds")
        grows.legend()
        for layer, (name, run) in enumerate(policies.items()):
            sent = [start - min(run["start_times"]) for start in run["start_times"]]
            order.plot(sent, run["ttfts"], ".", markersize=2, label=name, zorder=9 - layer, rasterized=True)
        order.set(
            title=f"Each request at {RATES[-1]} a second", xlabel="sent at, seconds", ylabel="TTFT, seconds"
        )
        order.set_ylim(top=1.35 * order.get_ylim()[1])
        order.legend(markerscale=5, loc="upper left")


if __name__ == "__main__":
    reproduction.main(__doc__, "overload", reproduce)
