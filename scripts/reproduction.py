"""What the reproductions share: runs against the simulator, and the look of their charts."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import servers

try:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
except ModuleNotFoundError:
    raise SystemExit("error: the chart needs matplotlib; run `pip install matplotlib`") from None

STYLE: Any = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "servemark",
}


@contextmanager
def panels(title: str, file: Path, columns: int, rows: int = 1) -> Iterator[Any]:
    with rc_context(STYLE):
        figure = Figure(figsize=(10, 3.7), layout="constrained")
        figure.suptitle(title, fontweight="bold")
        yield figure.subplots(rows, columns)
        figure.savefig(file, dpi=150, metadata={"Date": None, "Creator": None})


@dataclass(frozen=True)
class Lab:
    bin: Path
    store: Path
    chart_file: Path

    def run(self, engine: str, load: str) -> dict[str, Any]:
        """One run against a fresh simulator, as vLLM's detailed JSON."""
        flags = ["serve-bench", *load.split(), "--engine-args", f"--device sim {engine}"]
        figures = servers.loadgen(self.bin, flags, self.store)
        if stall := figures["servemark"]["client_bottleneck"]:
            print(f"warning: this machine is too busy ({stall}), which distorts: {engine}", file=sys.stderr)
        return figures

    @contextmanager
    def chart(self, title: str, columns: int, rows: int = 1) -> Iterator[Any]:
        with panels(f"{title} (simulated)", self.chart_file, columns, rows) as drawn:
            yield drawn
        print(f"\nAll figures are simulated. The chart is {self.chart_file}.")


def main(description: str | None, name: str, reproduce: Callable[[Lab], None]) -> None:
    def run(args: argparse.Namespace) -> bool:
        if not args.chart.parent.is_dir():
            raise servers.ScriptError(f"there is no folder {args.chart.parent}; give another --chart")
        with tempfile.TemporaryDirectory() as store:
            reproduce(Lab(args.bin, Path(store), args.chart))
        return True

    flags = servers.parser(description)
    flags.add_argument("--chart", type=Path, default=Path(f"{name}.svg"), help="an .svg or .png file")
    servers.main(flags, run)
