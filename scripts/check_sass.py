#!/usr/bin/env python3
"""Check that Hopper's GEMV kernels start to load their weights before they wait for the previous kernel.

    pip install nvidia-cuda-nvrtc nvidia-cuda-nvdisasm
    scripts/check_sass.py --bin target/release

The assembler is free to move the wait above those loads. No result would show that, only a slower decode, so
this reads the machine code. It needs no GPU. Exit 1: a kernel waits first.
"""

import argparse
import shutil
import sysconfig
import tempfile
from pathlib import Path

import servers

# A load of 16 bytes from global memory that passes the L1 cache by, and `griddepcontrol.wait`.
LOAD, WAIT = "LDG.E.NA.128", "ACQBULK"


def disassembler() -> str | Path:
    found = shutil.which("nvdisasm") or next(
        Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/nvdisasm"), None
    )
    if found is None:
        raise servers.ScriptError("there is no nvdisasm; run `pip install nvidia-cuda-nvdisasm`")
    return found


def run(args: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        servers.output_of([args.bin / "engine", "check", "--compile-for", "sm_90", "--cubin-dir", folder])
        listing = servers.output_of([disassembler(), "--print-code", Path(folder, "general.sm_90.cubin")])
    checks = {}
    for kernel in ("gemv", "gemv_gated_silu"):
        code = listing.partition(f"\n.text.{kernel}:")[2].partition("\n.text.")[0]
        before, wait, _ = code.partition(WAIT)
        checks[f"{kernel} loads weights before it waits"] = bool(wait) and LOAD in before
    return servers.print_checks(checks)


if __name__ == "__main__":
    servers.main(servers.parser(__doc__), run)
