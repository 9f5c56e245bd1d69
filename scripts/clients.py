"""Runs a load generator, ours or a peer, on one fixed load, and reads its figures."""

import argparse
import json
import os
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import servers

LATENCIES = ["median_ttft_ms", "p99_ttft_ms", "median_tpot_ms", "median_itl_ms", "median_e2el_ms"]


@dataclass(frozen=True)
class Load:
    url: str
    model: str
    tokenizer: str
    rate: float
    requests: int
    input_len: int = 32
    output_len: int = 100
    seed: int = 0


@dataclass(frozen=True)
class Result:
    figures: dict[str, Any]  # under vLLM's names
    cpu_s: float
    wall_s: float
    peak_mb: float


def vllm_style(program: list[str], load: Load, core: int | None = None) -> Result:
    """For loadgen, vllm-bench and `vllm bench serve`, which take the same flags."""
    flags = f"""--backend openai --base-url {load.url} --model {load.model} --dataset-name random
        --random-input-len {load.input_len} --random-output-len {load.output_len} --ignore-eos --temperature 0
        --request-rate {load.rate} --num-prompts {load.requests} --seed {load.seed} --disable-tqdm
        --percentile-metrics ttft,tpot,itl,e2el --save-result --result-filename result.json"""
    return run([*program, *flags.split(), "--tokenizer", load.tokenizer], "result.json", core)


def aiperf(program: list[str], load: Load, core: int | None = None) -> Result:
    flags = f"""profile --url {load.url} --model {load.model} --endpoint-type completions --streaming
        --isl {load.input_len} --osl {load.output_len} --request-rate {load.rate} --ui-type none
        --request-count {load.requests} --no-gpu-telemetry --no-server-metrics --artifact-dir out"""
    result = run([*program, *flags.split(), "--tokenizer", load.tokenizer], "out/*_aiperf.json", core)
    ttft = result.figures["time_to_first_token"]
    result.figures.update(median_ttft_ms=ttft["p50"], p99_ttft_ms=ttft["p99"])
    result.figures.update(completed=result.figures["request_count"]["avg"])
    return result


def run(command: list[str], result_file: str, core: int | None) -> Result:
    pinned = command if core is None else ["taskset", "-c", str(core), *command]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        started = time.monotonic()
        process = subprocess.Popen(["timeout", "3600", *pinned], cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.monotonic() - started
        if status:
            log.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{log.read()[-2000:]}")
        figures = json.loads(next(Path(folder).glob(result_file)).read_text())
    return Result(figures, usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss * 1024 / 1e6)


@contextmanager
def stopwatch(ttft_ms: int, itl_ms: int) -> Iterator[servers.Server]:
    """Builds stopwatch.c, and runs it on core 0."""
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/stopwatch"
        subprocess.run(["cc", "-O2", "-o", program, Path(__file__).with_name("stopwatch.c")], check=True)
        with servers.serving(["taskset", "-c", "0", program], f"{{port}} {ttft_ms} {itl_ms}") as server:
            yield server


def truth(url: str, output_len: int) -> list[dict[str, float]]:
    """The stopwatch's own record of the requests since the last call, without any client's probes."""
    with urllib.request.urlopen(f"{url}/truth") as response:
        return [request for request in json.load(response)["requests"] if request["tokens"] == output_len]


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    flags.add_argument("--loadgen", type=os.path.abspath, default="target/release/loadgen")
    flags.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    return flags
