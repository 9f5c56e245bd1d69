#!/usr/bin/env python3
"""Plant host CPU time in a copy of a real vLLM's scheduler, and see whether `loadgen explain` catches and names it.

The GPU is emulated, and it hides the planted time, so only a duet can see it. With --percent 0 the copy is left as it is,
and any alarm is false. The environment holds bin/python with vLLM 0.8 or newer, and py-spy must be on the PATH.
Exit 1: fewer than four in five planted tries named the function in 15 minutes, or an equal try raised an alarm.
Exit 2: a command failed.
"""

import argparse
import ast
import json
import shlex
import tempfile
import time
from pathlib import Path
from typing import Any

import servers

OUTPUT_LEN = 64
# These are the load and the threshold of ci/vllm-pull-request.yml.
FLAGS = (
    f"--emulate-gpu --duet --threshold 3 --backend openai-chat --input-len 256 --output-len {OUTPUT_LEN} "
    "--max-concurrency 16 --num-prompts 128 --restart --format json"
)
TIME_LIMIT_S = 15 * 60
FUNCTION = "audit_requests"
# The function spins by its thread's CPU clock, so its cost is known whatever else the machine does.
PLANTED = """

def {name}(scheduler_output):
    from time import thread_time

    ends = thread_time() + {seconds} * len(scheduler_output.num_scheduled_tokens)
    while thread_time() < ends:
        sum(range(200))
"""


def linked_copy(environment: Path, folder: Path) -> Path:
    copy = folder / "copy"
    servers.output_of(["cp", "--archive", "--link", environment, copy])
    return copy


def plant(environment: Path, ms_per_request: float) -> None:
    """Makes the scheduler spend that time on each request, spread over the request's steps."""
    (file,) = environment.glob("lib/*/site-packages/vllm/v1/core/sched/scheduler.py")
    source = file.read_text()
    functions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    first = next(function for function in functions if function.name == "update_from_output").body[0]
    lines = source.splitlines(keepends=True)
    lines.insert(first.lineno - 1, " " * first.col_offset + f"{FUNCTION}(scheduler_output)\n")
    # The file is a hard link to the user's own, which must not change.
    file.unlink()
    file.write_text("".join(lines) + PLANTED.format(name=FUNCTION, seconds=ms_per_request / 1e3 / OUTPUT_LEN))


def compare(args: argparse.Namespace, copy: Path, command: str) -> Any:
    def serve(environment: Path) -> str:
        words = [str(environment / "bin/python"), "-m", "vllm.entrypoints.cli.main", "serve", args.model]
        return shlex.join(words) + " --host 127.0.0.1 --port {port}"

    sides = ["--base-cmd", serve(args.environment), "--candidate-cmd", serve(copy)]
    store = args.store or copy.with_name("runs")
    words = [args.bin / "loadgen", *command.split(), *sides, *FLAGS.split(), "--store", store]
    return json.loads(servers.output_of(words, (0, 1, 2)))


def cpu_of(result: Any) -> Any:
    return next(metric for metric in result["metrics"] if metric["name"] == servers.CPU)


def try_once(args: argparse.Namespace, copy: Path) -> bool:
    """Prints one try, and returns whether its answer was the right one."""
    began = time.monotonic()
    result = compare(args, copy, "explain")
    took_s = time.monotonic() - began
    first_cause = next((cause["name"] for cause in result["causes"]), "none")
    servers.print_row(
        result["verdict"],
        f"{cpu_of(result)['change_percent']:+.1f}%",
        len(result["scenarios"][0]["base_runs"]),
        first_cause,
        f"{took_s / 60:.1f}",
    )
    if not args.percent:
        return result["verdict"] not in servers.ALARMS
    return result["verdict"] in servers.ALARMS and FUNCTION in first_cause and took_s <= TIME_LIMIT_S


def run(args: argparse.Namespace) -> bool:
    args.environment = args.environment.absolute()
    # Hard links need one file system, so the copy is made beside the environment.
    with tempfile.TemporaryDirectory(dir=args.environment.parent) as folder:
        copy = linked_copy(args.environment, Path(folder))
        if args.percent:
            base_ms = cpu_of(compare(args, copy, "ab --max-pairs 1 --no-reply-check"))["base"]
            planted_ms = base_ms * args.percent / 100
            print(f"A request takes {base_ms:.2f} ms of CPU time, and {planted_ms:.2f} ms are planted.")
            plant(copy, planted_ms)
        servers.print_header("Verdict (emulated GPU)", "CPU time", "Pairs", "First cause", "Minutes")
        right = sum(try_once(args, copy) for _ in range(args.tries))
    return bool(right >= (0.8 if args.percent else 1) * args.tries)


if __name__ == "__main__":
    flags = servers.parser(__doc__)
    flags.add_argument("environment", type=Path)
    flags.add_argument("--percent", type=float, default=5, help="of the host's CPU time for each request (5)")
    flags.add_argument("--tries", type=int, default=5)
    flags.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="gives the tokenizer")
    flags.add_argument("--store", type=Path, help="keep the runs here")
    servers.main(flags, run)
