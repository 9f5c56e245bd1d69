#!/usr/bin/env python3
"""Measure how far our int8 and llama.cpp's Q8_0 are from transformers' f32, as a KL divergence on real text.

    pip install torch transformers
    scripts/bench_quantization.py --model MODEL_FOLDER --dataset-path sharegpt.json \\
        --llama-perplexity PATH --gguf smol-q8_0.gguf

Both sides are scored at the same positions, against the same logits: the second half of each text, as
llama-perplexity has it. Exit 1: our divergence is the larger.
"""

import argparse
import json
import re
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

import reference_logits
import servers

CONTEXT = 256
FIRST = CONTEXT // 2
# llama.cpp's file of logits has 16 bits for each, over this range below the highest.
RANGE = 16


def texts(args: argparse.Namespace) -> list[list[int]]:
    """The openings of the first conversations that are long enough."""
    tokenizer, found = AutoTokenizer.from_pretrained(args.model), []
    for row in json.loads(args.dataset_path.read_text()):
        tokens = tokenizer.encode("\n\n".join(turn["value"] for turn in row["conversations"])[: 20 * CONTEXT])
        if len(tokens) >= CONTEXT:
            found.append(tokens[:CONTEXT])
        if len(found) == args.texts:
            break
    return found


def write_llama_base(path: Path, chunks: list[list[int]], cases: list[dict[str, Any]]) -> None:
    """Writes the file that `llama-perplexity --kl-divergence` compares with."""
    vocabulary = len(cases[0]["steps"][0]["logits"])
    with path.open("wb") as file:
        file.write(b"_logits_" + struct.pack("<3i", CONTEXT, vocabulary, len(chunks)))
        file.write(torch.tensor(chunks, dtype=torch.int32).numpy().tobytes())
        for step in (step for case in cases for step in case["steps"]):
            logprobs = torch.tensor(step["logits"]).log_softmax(dim=0)
            # The lowest level is below the least that llama.cpp counts, so the tail's tokens add nothing.
            lowest = -RANGE - 1.0
            scale = (float(logprobs.max()) - lowest) / 65535
            levels = ((logprobs - lowest) / scale).round().clamp(0, 65535).numpy().astype("<u2")
            file.write(struct.pack("<2f", scale, lowest) + levels.tobytes() + b"\0\0" * (vocabulary % 2))


def figure(pattern: str, report: str) -> float:
    found = re.search(pattern, report)
    if not found:
        raise servers.ScriptError(f"there is no KL divergence in:\n{report[-2000:]}")
    return float(found[1])


def run(args: argparse.Namespace) -> bool:
    chunks = texts(args)
    halves = [(tokens[: FIRST + 1], tokens[FIRST + 1 :]) for tokens in chunks]
    cases = reference_logits.cases(args.model, reference_logits.load(args.model), halves, int8=True)
    with tempfile.TemporaryDirectory() as scratch:
        reference, base = Path(scratch, "reference.json"), Path(scratch, "base.kld")
        reference.write_text(json.dumps({"cases": cases}))
        write_llama_base(base, chunks, cases)
        check = [
            "check",
            "--device",
            "cpu",
            "--quantization",
            "int8",
            "--model",
            args.model,
            "--reference",
            reference,
        ]
        report = servers.output_of([args.bin / "engine", *check], (0, 1))
        flags = [
            "--model",
            args.gguf,
            "--ctx-size",
            str(CONTEXT),
            "--kl-divergence-base",
            base,
            "--kl-divergence",
        ]
        done = subprocess.run([args.llama_perplexity, *flags], capture_output=True, text=True, check=False)
    ours, theirs = (
        figure(r"KL divergence ([\d.]+)", report),
        figure(r"Mean +KLD: +([\d.]+)", done.stdout + done.stderr),
    )
    print(report)
    servers.print_header("Positions", "Our int8", "llama.cpp's Q8_0", "Ratio")
    servers.print_row(sum(len(case["steps"]) for case in cases), ours, theirs, f"{ours / theirs:.2f}")
    return ours <= theirs and "MISMATCH" not in report


if __name__ == "__main__":
    parser = servers.parser(__doc__)
    parser.add_argument("--model", required=True, help="the model's folder")
    parser.add_argument("--dataset-path", required=True, type=Path, help="a ShareGPT file, as plain JSON")
    parser.add_argument("--llama-perplexity", required=True)
    parser.add_argument("--gguf", required=True, help="the same model in Q8_0")
    parser.add_argument("--texts", type=int, default=6)
    servers.main(parser, run)
