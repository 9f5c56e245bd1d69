#!/usr/bin/env python3
"""Holds `loadgen tune` against a full grid of twelve settings of the simulated engine, with three runs of each."""

import argparse
import itertools
import json
import statistics
import tempfile

import servers

GRID = {"seqs": [2, 8, 24, 96], "batch": [128, 512, 4096]}
FLAGS = "--device sim --max-num-seqs {seqs} --max-num-batched-tokens {batch}"
LOAD = "--input-len 600 --output-len 40 --request-rate 32 --num-prompts 160 --goodput ttft:400 tpot:30"
REPEATS = 3


def run(args: argparse.Namespace) -> bool:
    goodputs = {}
    servers.print_header("seqs", "batch", "Goodput, req/s (simulated)")
    for seqs, batch in itertools.product(*GRID.values()):
        bench = ["serve-bench", "--engine-args", FLAGS.format(seqs=seqs, batch=batch), *LOAD.split()]
        runs = [servers.loadgen(args.bin, bench)["request_goodput"] for _ in range(REPEATS)]
        goodputs[str(seqs), str(batch)] = statistics.median(runs)
        servers.print_row(seqs, batch, f"{statistics.median(runs):.2f}")
    axes = [f"{name}={','.join(map(str, values))}" for name, values in GRID.items()]
    server = f"{args.bin / 'engine'} serve --port {{port}} {FLAGS}"
    with tempfile.TemporaryDirectory() as store:
        tune = ["tune", "--server-cmd", server, "--grid", *axes, *LOAD.split(), "--store", store]
        answer = json.loads(servers.output_of([args.bin / "loadgen", *tune, "--format", "json"]))
    print(answer["headline"])
    chosen = goodputs[tuple(answer["best"]["settings"].values())]
    return servers.print_checks(
        {
            "the winner is the full grid's, to within 1%": chosen >= 0.99 * max(goodputs.values()),
            "it took at most half of the runs": 2 * answer["starts"] <= REPEATS * len(goodputs),
        }
    )


if __name__ == "__main__":
    servers.main(servers.parser(__doc__), run)
