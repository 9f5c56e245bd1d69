#!/usr/bin/env python3
"""Plant causes of every kind among harmless differences, and see which one `loadgen explain` names first.

The server is planted_server.py, which runs no model. py-spy must be on the PATH.
Exit 1: fewer than five in six were named first, a false cause was proven, a function's cost was off by over a quarter,
or equal servers were given a cause. Exit 2: a command failed.
"""

import argparse
import json
import shlex
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import servers
from servers import print_header, print_row

LOSS_MS = 40
LOAD = ["--input-len", "8", "--output-len", "1", "--num-prompts", "12", "--max-concurrency", "1"]


@dataclass(frozen=True)
class Version:
    """`command` has SERVER for the server's own words, and `delays` is what each package costs, or None if it is absent."""

    command: str = "SERVER"
    source: dict[str, Any] = field(default_factory=dict)
    delays: dict[str, int | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    title: str
    causes: list[str]
    candidate: Version
    base: Version = Version()


CASES = [
    Case("a new flag", ["flag --linger-ms"], Version("SERVER --linger-ms 40")),
    Case(
        "a flag in a wrapper script",
        ["flag --scheduler"],
        Version("sh -c 'exec \"$@\" --scheduler fair' - SERVER"),
    ),
    Case("a default in `--help`", ["flag --scheduler"], Version(source={"scheduler": "fair"})),
    Case("a default in `/server_info`", ["flag --page-size"], Version(source={"page_size": 4})),
    Case("a new variable", ["variable STRICT_CHECKS"], Version("STRICT_CHECKS=1 SERVER")),
    Case(
        "a variable that was dropped",
        ["variable MALLOC_ARENA_MAX"],
        Version(source={"needs_arena": True}),
        Version("MALLOC_ARENA_MAX=2 SERVER"),
    ),
    Case("a slower package among three", ["package templating"], Version(delays={"templating": LOSS_MS})),
    Case("a package that is missing", ["package fastjson"], Version(delays={"fastjson": None})),
    Case("`taskset`", ["setting cpus"], Version("taskset -c 0 SERVER", {"needs_two_cpus": True})),
    Case(
        "a flag and a package at once",
        ["flag --linger-ms", "package colours"],
        Version("SERVER --linger-ms 40", delays={"colours": LOSS_MS}),
    ),
    Case("a busy function", ["function check_every_field"], Version(source={"checks_fields": True})),
    Case("a function that sleeps", ["function flush_audit_log"], Version(source={"audits": True})),
    Case("a kernel, in an emulated trace", ["kernel gemm_bf16"], Version(source={"slow_kernel": True})),
    Case(
        "a setting with no flag",
        ["setting attention_backend"],
        Version(source={"attention_backend": "reference"}),
    ),
    Case("only a counter", ["counter num_preemptions_total"], Version(source={"preempts": True})),
    Case("only a line in the log", ["log The fused sampler"], Version(source={"falls_back": True})),
    *[Case("none: equal servers", [], Version())] * 3,
]


def install(folder: Path, version: Version, is_candidate: bool, has_traces: bool) -> str:
    """Writes a version into `folder`, and returns its command. The candidate gets the harmless differences."""
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("planted_server.py"), folder / "server.py")
    harmless = {"theme": "dark" if is_candidate else "light"} | (
        {"traces": str(folder)} if has_traces else {}
    )
    (folder / "version.json").write_text(json.dumps(harmless | version.source))
    for name in ("fastjson", "templating", "colours"):
        if (delay := version.delays.get(name, 0)) is not None:
            number = "2.0" if is_candidate else "1.0"
            about = folder / f"lib/{name}-{number}.dist-info"
            about.mkdir(parents=True)
            (about / "METADATA").write_text(f"Name: {name}\nVersion: {number}\n")
            (about / "RECORD").write_text(f"{name}.py,,\n{about.name}/METADATA,,\n")
            (folder / f"lib/{name}.py").write_text(f"DELAY_MS = {delay}\n")
    flags = "--banner new --num-threads 8 --max-batch-size 64" if is_candidate else "--num-threads 4"
    words = f"{shlex.join([sys.executable, str(folder / 'server.py')])} --port {{port}} {flags}"
    variables = f"PYTHONPATH={shlex.quote(str(folder / 'lib'))} OMP_NUM_THREADS={1 + is_candidate}"
    return f"{variables} {version.command.replace('SERVER', words)}"


def explain(args: argparse.Namespace, case: Case) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        has_traces = "slow_kernel" in case.candidate.source
        base = install(Path(scratch, "old"), case.base, False, has_traces)
        candidate = install(Path(scratch, "new"), case.candidate, True, has_traces)
        sides = ["--base-cmd", base, "--candidate-cmd", candidate, "--store", f"{scratch}/runs"]
        return json.loads(
            servers.output_of([args.bin / "loadgen", "explain", *sides, *LOAD, "--format", "json"], (0, 1))
        )


def run(args: argparse.Namespace) -> bool:
    print_header("Planted", "Named first", "Explains", "Proven", "s")
    cases = [case for case in CASES if args.only in case.title]
    right = false_proofs = wrong_costs = causes_of_nothing = 0
    for case in cases:
        began = time.monotonic()
        causes = explain(args, case)["causes"]
        names = [f"{cause['kind']} {cause['name']}" for cause in causes]
        is_true = [name.startswith(tuple(case.causes)) for name in names]
        right += bool(case.causes) and is_true[: len(case.causes)] == [True] * len(case.causes)
        false_proofs += sum(cause["proven"] and not true for cause, true in zip(causes, is_true, strict=True))
        causes_of_nothing += bool(causes) and not case.causes
        shown, sizes = causes[: max(1, len(case.causes))], []
        for cause in shown:
            if cause["kind"] in ("function", "kernel"):
                cost = float(cause["candidate"]) - float(cause["base"])
                wrong_costs += abs(cost / LOSS_MS - 1) > 0.25
                sizes.append(f"{cost:.1f} ms of {LOSS_MS}")
            elif cause["interval_percent"]:
                sizes.append(
                    "{:.0f}% ({:.0f}% to {:.0f}%)".format(
                        cause["explains_percent"], *cause["interval_percent"]
                    )
                )
        named = ", ".join(f"{cause['kind']} `{cause['name']}`" for cause in shown) or "nothing"
        proven = "yes" if shown and all(cause["proven"] for cause in shown) else "no"
        print_row(case.title, named, ", ".join(sizes), proven, f"{time.monotonic() - began:.0f}")
    planted = sum(bool(case.causes) for case in cases)
    return servers.print_checks(
        {
            f"{right} of {planted} were named first": 6 * right >= 5 * planted,
            "nothing false was proven": not false_proofs,
            "each function's cost is within a quarter": not wrong_costs,
            "equal servers have no cause": not causes_of_nothing,
        }
    )


if __name__ == "__main__":
    parser = servers.parser(__doc__)
    parser.add_argument("--only", default="", help="run only the cases whose titles hold this text")
    servers.main(parser, run)
