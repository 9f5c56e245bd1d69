#!/usr/bin/env python3
"""Try the gate of `loadgen ab` on llama.cpp, with SmolLM2 checkpoints whose true difference is known.

    pip install gguf safetensors ml_dtypes
    gate_trials.py equal --model MODEL_FOLDER --llama-server PATH
    gate_trials.py slower --model MODEL_FOLDER --llama-server PATH --ab-flags='--resident --threshold 2'
    gate_trials.py replies --model MODEL_FOLDER --llama-server PATH --other-llama-server PATH

`equal` compares one server with itself. `slower` gives the candidate layers that change no reply, each of which is
about 3% more work. `replies` shows what the reply check makes of healthy and of broken servers. `models` only
writes the two checkpoints of `slower` into the current folder, for duet_trials.py.
Exit 1: a goal was missed. Exit 2: a command failed.
"""

import argparse
import json
import shlex
import shutil
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

import servers
import to_gguf

LOAD = "--input-len 8 --output-len 4 --num-prompts 12 --max-concurrency 1"
SPEEDS = ("median_ttft_ms", "median_tpot_ms", "output_throughput")

Weights = dict[str, Any]


def silence(weights: Weights, layer: int) -> None:
    """Zeroes what a layer adds to the residual stream."""
    for part in ("self_attn.o_proj", "mlp.down_proj"):
        name = f"model.layers.{layer}.{part}.weight"
        weights[name] = np.zeros_like(weights[name])


def add_silent_layers(weights: Weights, added: int) -> None:
    first, count = "model.layers.0.", layer_count(weights)
    for layer in range(count, count + added):
        for name in [name for name in weights if name.startswith(first)]:
            weights[name.replace(first, f"model.layers.{layer}.")] = weights[name].copy()
        silence(weights, layer)


def layer_count(weights: Weights) -> int:
    return sum(name.endswith("mlp.down_proj.weight") for name in weights)


def write_gguf(
    args: argparse.Namespace, name: str, kind: str, change: Callable[[Weights], None] | None = None
) -> Path:
    """Writes the model in llama.cpp's format `kind`, after `change` has altered its weights."""
    folder: Path = shutil.copytree(args.model, args.scratch / name)
    if change:
        weights, config = (
            load_file(folder / "model.safetensors"),
            json.loads((folder / "config.json").read_text()),
        )
        change(weights)
        save_file(weights, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": layer_count(weights)}))
    to_gguf.convert(folder, folder / "model.gguf", f16=True)
    target = folder / f"{kind}.gguf"
    servers.output_of([args.llama_server.with_name("llama-quantize"), folder / "model.gguf", target, kind])
    return target


def llama(args: argparse.Namespace, gguf: Path, flags: str = "", program: Path | None = None) -> str:
    words = [str(program or args.llama_server), "--model", str(gguf), "--threads", str(args.threads)]
    return f"{shlex.join(words)} --alias smol --ctx-size 4096 --parallel 2 --port {{port}} {flags}"


def ab(args: argparse.Namespace, base: str, candidate: str, *flags: str) -> Any:
    sides = ["--base-cmd", base, "--candidate-cmd", candidate, "--store", args.scratch / "runs"]
    command = [args.bin / "loadgen", "ab", *sides, *LOAD.split(), "--format", "json", *flags, *args.ab_flags]
    result = json.loads(servers.output_of(command, (0, 1, 2)))
    return result | {"metrics": {metric["name"]: metric for metric in result["metrics"]}}


def repeat(args: argparse.Namespace, base: Path, candidate: Path) -> Counter[str]:
    results = []
    for _ in range(args.tries):
        start = time.monotonic()
        results.append(result := ab(args, llama(args, base), llama(args, candidate)))
        took = f"{len(result['scenarios'][0]['base_runs'])} pairs, {time.monotonic() - start:.0f} s"
        print(f"  {result['verdict']} ({took}): {result['headline']}", flush=True)
    for name in SPEEDS:
        changes = [result["metrics"][name]["change_percent"] for result in results]
        print(
            f"{name}: {statistics.mean(changes):+.1f}% on average, from {min(changes):+.1f} to {max(changes):+.1f}"
        )
    verdicts = Counter(str(result["verdict"]) for result in results)
    undecided = sum(bool(result["gaps"]) and result["verdict"] not in servers.ALARMS for result in results)
    print(f"{dict(verdicts)}; {undecided} exited 2")
    return verdicts


def equal(args: argparse.Namespace) -> bool:
    sound = write_gguf(args, "sound", "Q8_0")
    verdicts = repeat(args, sound, sound)
    return bool(verdicts["unchanged"] >= 0.8 * args.tries) and not any(
        verdicts[alarm] for alarm in servers.ALARMS
    )


def slower(args: argparse.Namespace) -> bool:
    deeper = write_gguf(args, "deeper", "Q8_0", lambda weights: add_silent_layers(weights, args.layers))
    verdicts = repeat(args, write_gguf(args, "sound", "Q8_0"), deeper)
    return bool(sum(verdicts[alarm] for alarm in servers.ALARMS) >= 0.8 * args.tries)


def models(args: argparse.Namespace) -> bool:
    shutil.copy(write_gguf(args, "sound", "Q8_0"), "smol.gguf")
    deeper = write_gguf(args, "deeper", "Q8_0", lambda weights: add_silent_layers(weights, args.layers))
    shutil.copy(deeper, "deeper.gguf")
    return True


def replies(args: argparse.Namespace) -> bool:
    sound = write_gguf(args, "sound", "F32")
    base, ours = (
        llama(args, sound),
        shlex.join([str(args.bin / "engine"), "serve", "--model", str(args.model)]),
    )
    ours += " --port {port}"

    def zeroed(layer: int) -> str:
        return llama(
            args, write_gguf(args, f"zeroed-{layer}", "F32", lambda weights: silence(weights, layer))
        )

    # Each case has its name, its two servers, and whether it must raise an alarm, if that is settled.
    cases: list[tuple[str, str, str, bool | None]] = [
        ("the same build", base, base, False),
        ("another build", llama(args, sound, program=args.other_llama_server), base, False),
        ("our engine, one sequence at a time", ours, f"{ours} --max-num-seqs 1", False),
        ("our engine, 32 tokens a step", ours, f"{ours} --max-num-seqs 8 --max-num-batched-tokens 32", False),
        *((f"layer {layer} zeroed", base, zeroed(layer), True) for layer in (5, 15, 25)),
        ("a RoPE base of 10,000 for 100,000", base, llama(args, sound, "--rope-freq-base 10000"), True),
        ("Zephyr's chat template", base, llama(args, sound, "--no-jinja --chat-template zephyr"), True),
        ("8-bit weights (Q8_0)", base, llama(args, write_gguf(args, "eight", "Q8_0")), None),
        ("4-bit weights (Q4_0)", base, llama(args, write_gguf(args, "four", "Q4_0")), None),
    ]
    servers.print_header("Candidate", "Base's own agreement", "Candidate's", "Bad replies (%)", "Alarm")
    as_expected = []
    for name, base_command, candidate_command, must_alarm in cases:
        metrics = ab(args, base_command, candidate_command, "--max-pairs=1", "--num-prompts=2")["metrics"]
        agreement, bad = metrics["reply_agreement"], metrics["bad_reply_rate"]
        alarm = agreement["verdict"] in servers.ALARMS or bad["verdict"] in servers.ALARMS
        shares = (f"{agreement[side]:.2f}" for side in ("base", "candidate"))
        servers.print_row(
            name, *shares, f"{bad['base']:.0f} → {bad['candidate']:.0f}", "yes" if alarm else "no"
        )
        as_expected.append(must_alarm in (None, alarm))
    return all(as_expected)


if __name__ == "__main__":
    trials = {"equal": equal, "slower": slower, "replies": replies, "models": models}
    parser = servers.parser(__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--model", type=Path, required=True, help="the folder of SmolLM2-135M-Instruct")
    parser.add_argument("--llama-server", type=Path, required=True, help="with llama-quantize beside it")
    parser.add_argument("--other-llama-server", type=Path, help="for replies: another build")
    parser.add_argument("--threads", type=int, default=2, help="for llama-server")
    parser.add_argument("--layers", type=int, default=1, help="for slower and models: how many layers to add")
    parser.add_argument("--tries", type=int, default=10)
    parser.add_argument("--ab-flags", type=shlex.split, default=[], help="more flags for loadgen ab")
    with tempfile.TemporaryDirectory() as scratch:
        parser.set_defaults(scratch=Path(scratch))
        servers.main(parser, lambda args: trials[args.trial](args))
