#!/usr/bin/env python3
"""Throughput against the number of KV blocks, at four caps on a reply's length. Simulated.

All 200 prompts have 512 tokens and are sent at once. Reply lengths are exponential with a mean of 128, up to
the cap. A step costs as much as 200 tokens, about as on an A100, and both run far faster to save time.
"""

import reproduction
from servers import print_header, print_row

ENGINE = "--sim-step-ms 2 --sim-token-us 10"
LOAD = "--num-prompts 200 --random-input-len 512 --random-output-len 128"
CAPS = (32, 128, 512, 1536)
# The fewest hold one request of 512 + 1536 tokens, and nothing else.
BLOCKS = (128, 256, 512, 1024, 2048, 4096)


def reproduce(lab: reproduction.Lab) -> None:
    print("Output tokens a second:\n")
    print_header("KV blocks", *(f"Cap of {cap}" for cap in CAPS))
    rows = []
    for blocks in BLOCKS:
        engine = f"{ENGINE} --num-gpu-blocks-override {blocks}"
        rows.append([lab.run(engine, f"{LOAD} --random-output-cap {cap}") for cap in CAPS])
        print_row(blocks, *(f"{run['output_throughput']:.0f}" for run in rows[-1]))
    metrics = {"output_throughput": "Output tokens a second", "request_throughput": "Requests a second"}
    with lab.chart("Throughput against the size of the KV cache", len(metrics)) as panels:
        for panel, (key, title) in zip(panels, metrics.items(), strict=True):
            for column, (cap, style) in enumerate(zip(CAPS, ("o-", "s-", "^-", "x--"), strict=True)):
                panel.plot(BLOCKS, [row[column][key] for row in rows], style, label=f"cap of {cap}")
            panel.set(title=title, xlabel="KV blocks of 16 tokens", xscale="log", ylim=0)
            panel.set_xticks(BLOCKS, map(str, BLOCKS))
            panel.minorticks_off()
        panels[0].legend()


if __name__ == "__main__":
    reproduction.main(__doc__, "kv-blocks", reproduce)
