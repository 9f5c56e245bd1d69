"""Python imports this file at start-up, since `--emulate-gpu` puts its folder first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys

import servemark_gpu


def run_hidden_sitecustomize() -> None:
    """Runs the environment's own sitecustomize, which this one hides."""
    here = os.path.dirname(os.path.abspath(__file__))
    others = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


servemark_gpu.install()
run_hidden_sitecustomize()
