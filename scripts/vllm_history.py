#!/usr/bin/env python3
"""The host CPU time that each release of vLLM spends on a request, under three loads, with an emulated GPU.

Each environment is a folder that holds bin/python with one release. The releases take turns in several rounds, so that
the machine's drift shows as scatter and not as a change. Rounds that the store already has are not repeated.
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


def suite(environment: Path, model: str) -> str:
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
        "repeats = 1",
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
        for load, (title, panel) in enumerate(zip(LOADS, panels, strict=True)):
            medians = [statistics.median(of_release[load]) for of_release in costs.values()]
            panel.bar(list(costs), medians, alpha=0.5, label="median")
            starts = [(release, ms) for release, of_release in costs.items() for ms in of_release[load]]
            panel.scatter(*zip(*starts, strict=True), s=8, color="black", label="one start")
            panel.tick_params("x", rotation=90)
            panel.set(title=title, ylabel="ms")
        panels[1].legend()


def measure_round(args: argparse.Namespace, release: str, environment: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "suite.toml")
        file.write_text(suite(environment, args.model))
        servers.output_of([args.bin / "loadgen", "suite", file, "--label", release, "--store", args.store])


def run(args: argparse.Namespace) -> bool:
    environments = {release_in(environment): environment for environment in args.environments}
    for rounds_done in range(args.rounds):
        for release, environment in environments.items():
            if min(map(len, stored_costs(args.store, release))) <= rounds_done:
                measure_round(args, release, environment)

    costs = {release: stored_costs(args.store, release) for release in environments}
    servers.print_header("vLLM, emulated GPU: CPU ms a request", *LOADS)
    for release, of_release in costs.items():
        if not all(of_release):
            raise servers.ScriptError(f"vLLM {release} failed requests; see `report show {release}`")
        servers.print_row(release, *(f"{statistics.median(load):.1f}" for load in of_release))
    draw(costs, args.chart)
    return True


if __name__ == "__main__":
    flags = servers.parser(__doc__)
    flags.add_argument("environments", type=Path, nargs="+", help="the oldest release first")
    flags.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="gives the tokenizer")
    flags.add_argument("--rounds", type=int, default=3, help="starts for each release and load (3)")
    flags.add_argument("--store", type=Path, default=Path("runs"), help="where the runs are kept (runs)")
    flags.add_argument("--chart", type=Path, default=Path("vllm-history.svg"), help="an .svg or .png file")
    servers.main(flags, run)
