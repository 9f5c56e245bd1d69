"""Changes or replaces modules as they are imported."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class StandIn:
    """The loader of a module that starts empty, and that `fill` then fills."""

    def __init__(self, fill: Callable[[ModuleType], None]) -> None:
        self.exec_module = fill

    def create_module(self, spec: ModuleSpec) -> None:
        return None


class Finder:
    """Gives each module whose whole name matches `pattern` the spec that `find` makes for it."""

    def __init__(self, pattern: str, find: Callable[[str, Any], ModuleSpec | None]) -> None:
        self.pattern = re.compile(pattern)
        self.find = find

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return self.find(name, path) if self.pattern.fullmatch(name) else None


def stand_in_finder(pattern: str, fill: Callable[[ModuleType], None]) -> Finder:
    loader: Any = StandIn(fill)
    return Finder(pattern, lambda name, path: ModuleSpec(name, loader, is_package=True))


def replace(pattern: str, fill: Callable[[ModuleType], None]) -> None:
    """Replaces the modules that match `pattern`, whether or not they are installed."""
    sys.meta_path.insert(0, stand_in_finder(pattern, fill))


def supply(pattern: str, fill: Callable[[ModuleType], None]) -> None:
    """Stands in for the modules that match `pattern`, but only where they are not installed."""
    sys.meta_path.append(stand_in_finder(pattern, fill))


def before(pattern: str, prepare: Callable[[], None]) -> None:
    """Calls `prepare` before a module that matches `pattern` is imported."""
    sys.meta_path.insert(0, Finder(pattern, lambda name, path: prepare()))


def after(pattern: str, change: Callable[[ModuleType], None]) -> None:
    """Calls `change` with each module that matches `pattern`, once the module's own code has run."""

    def find(name: str, path: Any) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if spec is None:
            return None
        loader: Any = spec.loader
        run = loader.exec_module

        def run_and_change(module: ModuleType) -> None:
            run(module)
            change(module)

        loader.exec_module = run_and_change
        return spec

    sys.meta_path.insert(0, Finder(pattern, find))
