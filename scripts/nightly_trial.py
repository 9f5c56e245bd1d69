#!/usr/bin/env python3
"""Run the nightly job in a new git repository, in which one commit harms the server's flags.

    nightly_trial.py llama --llama-server PATH --gguf FILE    five nights on llama.cpp; a commit halves its threads
    nightly_trial.py capacity                                 three simulated nights; a commit cuts 16 batch slots to 12

Exit 1: the job did not open exactly one alert, with that commit and the right size. Exit 2: a command failed.
"""

import argparse
import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import servers

JOB = Path(__file__).resolve().parent.parent / "ci/nightly.sh"
BUILD = "git show {version}:flags > {dir}/flags"
CHORES = ("Update the docs", "Rename a test", "Tidy the imports")

LLAMA_SCENARIOS = """
[scenarios.chat]
input_len = 16
output_len = 8
num_prompts = 8
max_concurrency = 1
slo = { ttft = 300, tpot = 40 }

[scenarios.rag]
input_len = 128
output_len = 2
num_prompts = 3
max_concurrency = 1
slo = { ttft = 1500 }
"""

# A request holds a slot for eight steps of 20 ms, so 16 slots serve 100 requests a second.
CAPACITY_SCENARIO = """
[scenarios.chat]
kind = "sweep"
find_capacity = true
input_len = 8
output_len = 8
num_prompts = 150
request_rate = 60
burstiness = inf
slo = { ttft = 100 }
"""


def run_nights(
    args: argparse.Namespace, suite: str, flags: tuple[str, str], subject: str, nights: int
) -> Any:
    """Makes three commits a night. The middle one of the last night but one changes `flags`. Returns the alerts."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def git(*words: str) -> None:
            servers.output_of(["git", "-C", folder, "-c", "user.name=Trial", "-c", "user.email=", *words])

        def job(*words: str) -> str:
            path = f"{args.bin.resolve()}:{os.environ['PATH']}"
            settings = {"PATH": path, "SERVEMARK_PUSH": "true", "SERVEMARK_SITE": str(args.site.resolve())}
            done = subprocess.run(
                [str(JOB), *words],
                cwd=folder,
                env=os.environ | settings,
                capture_output=True,
                text=True,
                check=False,
            )
            if done.returncode > 1:
                raise servers.ScriptError(f"the job failed:\n{done.stdout}{done.stderr}")
            return done.stdout

        git("init", "--quiet")
        git("init", "--quiet", "--bare", "origin.git")
        git("remote", "add", "origin", "origin.git")
        (folder / "ci").mkdir()
        (folder / "ci/nightly.toml").write_text(suite)
        (folder / "flags").write_text(flags[0])
        git("add", "ci", "flags")
        git("commit", "--quiet", "--message", "Start")
        git("tag", "v1.0")
        for night in range(1, nights + 1):
            for place, chore in enumerate(CHORES):
                is_harmful = (night, place) == (nights - 1, 1)
                if is_harmful:
                    (folder / "flags").write_text(flags[1])
                git(
                    "commit",
                    "--quiet",
                    "--all",
                    "--allow-empty",
                    "--message",
                    subject if is_harmful else chore,
                )
            answers = [line for line in job().splitlines() if line.split(":")[0].isupper() and ": " in line]
            print(f"Night {night}: " + "\n    ".join(answers), flush=True)
        return json.loads(job("report", "alerts", "--all", "--format", "json"))["alerts"]


def names_commit(alerts: Any, subject: str) -> bool:
    return len(alerts) == 1 and bool(alerts[0]["commit"]) and alerts[0]["commits"][0]["subject"] == subject


def suite_of(command: str, keys: str, scenarios: str) -> str:
    line = json.dumps(f"{command} --port {{port}} $(cat {{dir}}/flags)")
    return f"{keys}\n[servers.cpu]\nbuild = '{BUILD}'\ncommand = {line}\n{scenarios}"


def llama(args: argparse.Namespace) -> bool:
    if not (args.llama_server and args.gguf):
        raise servers.ScriptError("give --llama-server and --gguf")
    command = shlex.join(
        [str(args.llama_server.resolve()), "--model", str(args.gguf.resolve()), "--alias", "smol"]
    )
    suite = suite_of(command, f"repeats = 3\nthreshold = {args.threshold}", LLAMA_SCENARIOS)
    subject = "Leave a core for the tokenizer"
    alerts = run_nights(args, suite, ("--threads 2", "--threads 1"), subject, nights=5)
    return servers.print_checks({"one alert names the harmful commit": names_commit(alerts, subject)})


def capacity(args: argparse.Namespace) -> bool:
    suite = suite_of("engine serve --device sim --sim-step-ms 20 --sim-token-us 0", "", CAPACITY_SCENARIO)
    subject = "Lower the batch size"
    alerts = run_nights(args, suite, ("--max-num-seqs 16", "--max-num-seqs 12"), subject, nights=3)
    effect: Any = alerts[0]["effects"][0] if alerts else {"metric": None, "change_percent": 0}
    return servers.print_checks(
        {
            "one alert names the harmful commit": names_commit(alerts, subject),
            "it is on the capacity": effect["metric"] == "capacity",
            f"its size, {effect['change_percent']:.1f}% (simulated), is within 5 points of -25%": abs(
                effect["change_percent"] + 25
            )
            <= 5,
        }
    )


if __name__ == "__main__":
    trials = {"llama": llama, "capacity": capacity}
    parser = servers.parser(__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--llama-server", type=Path)
    parser.add_argument("--gguf", type=Path)
    parser.add_argument("--threshold", type=float, default=5, help="for llama: raise it on a noisy machine")
    parser.add_argument("--site", type=Path, default=Path("servemark-site"), help="where the pages go")
    servers.main(parser, lambda args: trials[args.trial](args))
