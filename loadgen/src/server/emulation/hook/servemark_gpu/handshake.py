"""The files through which loadgen and the hook talk. They are in the folder that holds this package.

costs.json   loadgen writes the device's costs
loaded       the hook writes this once a worker of ours has taken the GPU's place
refusal      the hook writes why it has ended the server, as the rest of a sentence that begins with the flag
"""

from __future__ import annotations

import json
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

FOLDER = Path(__file__).absolute().parent.parent


def costs() -> dict[str, float]:
    stated: dict[str, float] = json.loads((FOLDER / "costs.json").read_text())
    return stated


def report_loaded() -> None:
    (FOLDER / "loaded").touch()


def refuse(reason: str) -> NoReturn:
    """Ends the whole server at once, since some releases wait for ever on an engine process that has died."""
    (FOLDER / "refusal").write_text(reason, encoding="utf-8")
    sys.stdout.flush()
    sys.stderr.flush()
    # loadgen gives each server a process group of its own.
    os.killpg(0, signal.SIGKILL)
    raise SystemExit(1)
