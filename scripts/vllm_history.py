#!/usr/bin/env python3
"""The host CPU time that each release of vLLM spends on a request, under three loads, with an emulated GPU.

Each environment is a folder that holds bin/python with one release. Runs that the store already has are not repeated.
"""

import argparse
import json
import shlex
import statistics
import tempfile
from pathlib import Path

import reproduction
import servers

METRIC = "server_cpu_ms_per_request"
# Each load's tokens in, tokens out, concurrency and requests.
LOADS = {
    "512 in, 1 out, one at a time": (512, 1, 1, 100),
    "256 in, 128 out, 32 at once": (256, 128, 32, 96),
    "4096 in, 16 out, 8 at once": (4096, 16, 8, 32),
}


def release_in(environment: Path) -> str:
    ask = "from importlib.metadata import version; print(version('vllm'))"
    return servers.output_of([environment / "bin/python", "-c", ask]).strip()


def suite(environment: Path, model: str, repeats: int) -> str:
    # `vllm serve` came with 0.5.2, and the newest releases no longer start in the older way.
    if (environment / "bin/vllm").exists():
        words = [str(environment / "bin/vllm"), "serve", model]
    else:
        words = [
            str(environment / "bin/python"),
            "-m",
            "vllm.entrypoints.openai.api_server",
            "--model",
            model,
        ]
    command = shlex.join(words) + " --host 127.0.0.1 --port {port}"
    lines = [
        f"repeats = {repeats}",
        "emulate_gpu = true",
        "[servers.vllm]",
        f"command = {json.dumps(command)}",
    ]
    for number, (input_len, output_len, concurrency, requests) in enumerate(LOADS.values()):
        lines += [
            f"[scenarios.load-{number}]",
            f"input_len = {input_len}",
            f"output_len = {output_len}",
            f"max_concurrency = {concurrency}",
            f"num_prompts = {requests}",
            f"num_warmups = {max(concurrency, 4)}",
        ]
    return "\n".join(lines)


def stored_costs(store: Path, release: str) -> list[list[float]]:
    """For each load, the CPU time of each stored run."""
    runs = [json.loads(file.read_text()) for file in sorted((store / release).glob("*/run.json"))]
    sound = [run for run in runs if METRIC in run["metrics"] and not run["metrics"]["failed"]]
    return [
        [run["metrics"][METRIC] for run in sound if run["scenario"]["input_len"] == input_len]
        for input_len, *_ in LOADS.values()
    ]


def draw(costs: dict[str, list[list[float]]], file: Path) -> None:
    heading = "Host CPU time for each request, by release of vLLM (emulated GPU)"
    with reproduction.panels(heading, file, len(LOADS)) as panels:
        for load, title in enumerate(LOADS):
            medians = [statistics.median(of_release[load]) for of_release in costs.values()]
            panel = panels[load]
            panel.bar_label(panel.bar(list(costs), medians, alpha=0.7), fmt="%.1f", fontsize="small")
            panel.tick_params("x", rotation=90)
            panel.set(title=title, ylabel="ms")


def run(args: argparse.Namespace) -> bool:
    costs = {}
    servers.print_header("vLLM, emulated GPU: CPU ms a request", *LOADS)
    for environment in args.environments:
        release = release_in(environment)
        if not all(stored_costs(args.store, release)):
            with tempfile.TemporaryDirectory() as folder:
                file = Path(folder, "suite.toml")
                file.write_text(suite(environment, args.model, args.repeats))
                servers.output_of(
                    [args.bin / "loadgen", "suite", file, "--label", release, "--store", args.store]
                )
        costs[release] = stored_costs(args.store, release)
        if not all(costs[release]):
            raise servers.ScriptError(f"vLLM {release} failed requests; see `report show {release}`")
        servers.print_row(release, *(f"{statistics.median(load):.1f}" for load in costs[release]))
    draw(costs, args.chart)
    return True


if __name__ == "__main__":
    flags = servers.parser(__doc__)
    flags.add_argument("environments", type=Path, nargs="+", help="the oldest release first")
    flags.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="gives the tokenizer")
    flags.add_argument("--repeats", type=int, default=3, help="starts for each load (3)")
    flags.add_argument("--store", type=Path, default=Path("runs"), help="where the runs are kept (runs)")
    flags.add_argument("--chart", type=Path, default=Path("vllm-history.svg"), help="an .svg or .png file")
    servers.main(flags, run)
