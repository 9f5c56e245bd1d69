#!/usr/bin/env python3
"""Checks that the Rust code's imports run one way, and that clap stays in cli/.

    scripts/check_imports.py [REPOSITORY]

It prints each of these problems, and exits 1 if there is any:

- Top-level modules of a crate's src/ import each other, directly or through other modules.
- A module imports a `cli`. Only a crate's root and the code in a cli/ folder may.
- A file outside a cli/ folder names clap.

Code that is compiled only for tests is exempt from the first two rules.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?\*/)
      | (?P<literal>\b[bc]?r(?P<hashes>\#*)".*?"(?P=hashes)|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.[^']*)')
      | \w+ | :: | \S""",
    re.DOTALL | re.VERBOSE,
)
TEST_ONLY = re.compile(r"# \[ (test \]|cfg \( (all \( )?test\b)")
CLOSERS = {"{": "}", "(": ")", "[": "]"}

Segments = tuple[str, ...]
# For each module, the modules that it imports, each with the first place that does so.
Graph = dict[str, dict[str, str]]


@dataclass
class Reference:
    """A path in the code. One that starts in its own crate is made absolute, as `crate::…`."""

    module: Segments
    path: Segments
    place: str
    # The name under which a `use` imports it, or "" for a path outside a `use`.
    alias: str


class Source:
    """A Rust file's tokens, without comments and literals."""

    def __init__(self, file: Path) -> None:
        self.file, self.text = file, file.read_text(encoding="utf-8")
        self.matches = [m for m in TOKEN.finditer(self.text) if not m["comment"] and not m["literal"]]
        self.tokens = [match[0] for match in self.matches] + [""]

    def place(self, index: int) -> str:
        line = self.text.count("\n", 0, self.matches[index].start()) + 1
        return f"{self.file}:{line}"

    def skip(self, index: int) -> int:
        """The index after this token, or after the whole bracket that it opens."""
        closer, index = CLOSERS.get(self.tokens[index]), index + 1
        while closer and self.tokens[index] != closer:
            index = self.skip(index)
        return index + bool(closer)

    def paths(self, index: int, prefix: Segments = ()) -> tuple[list[tuple[Segments, str]], int]:
        """Expands a path such as `a::{b, c::d as e}`. Returns each path with its alias, and the end."""
        tokens = self.tokens
        if tokens[index] == "{":
            found, index = [], index + 1
            while tokens[index] != "}":
                paths, index = self.paths(index, prefix)
                found += paths
                index += tokens[index] == ","
            return found, index + 1
        path = prefix if prefix and tokens[index] == "self" else (*prefix, tokens[index])
        if tokens[index + 1] == "::" and tokens[index + 2] != "<":
            return self.paths(index + 2, path)
        if tokens[index + 1] == "as":
            return [(path, tokens[index + 2])], index + 3
        return [(path, path[-1])], index + 1

    def references(self, module: Segments, folder: Path, index: int, end: int) -> Iterator[Reference]:
        """The paths that `module` and its submodules use. `folder` holds the submodules' files."""
        tokens = self.tokens
        while index < end:
            if tokens[index] == "#" and TEST_ONLY.match(" ".join(tokens[index : index + 7])):
                while tokens[index] not in ("{", "}", ";"):
                    index = self.skip(index)
                index = self.skip(index)
            elif tokens[index] == "mod":
                name, after = tokens[index + 1], self.skip(index + 2)
                if tokens[index + 2] == "{":
                    yield from self.references((*module, name), folder / name, index + 3, after)
                else:
                    flat = folder / f"{name}.rs"
                    yield from read(flat if flat.exists() else folder / name / "mod.rs", (*module, name))
                index = after
            elif tokens[index].isidentifier() and tokens[index] != "use" and self.starts_path(index):
                is_use, place = tokens[index - 1] == "use", self.place(index)
                paths, index = self.paths(index)
                for path, alias in paths:
                    yield Reference(module, absolute(path, module), place, alias if is_use else "")
            else:
                index += 1

    def starts_path(self, index: int) -> bool:
        return self.tokens[index + 1] == "::" or self.tokens[index - 1] == "use"


def read(file: Path, module: Segments) -> Iterator[Reference]:
    source = Source(file)
    folder = file.parent if file.stem in ("lib", "main", "mod") else file.with_suffix("")
    return source.references(module, folder, 0, len(source.matches))


def absolute(path: Segments, module: Segments) -> Segments:
    if path[0] not in ("self", "super"):
        return path
    ups = path.count("super")
    return ("crate", *module[: len(module) - ups], *path[ups + (path[0] == "self") :])


def import_graph(references: list[Reference], modules: set[str]) -> Graph:
    # `crate::Name` is an import of the module from which the crate's root took that name.
    owners = {name: {name} for name in modules}
    for reference in references:
        path = reference.path[reference.path[0] == "crate" :]
        if not reference.module and reference.alias and path and path[0] in modules:
            owners.setdefault(reference.alias, set()).add(path[0])
    graph: Graph = {name: {} for name in modules}
    for reference in references:
        if reference.module and reference.path[0] == "crate" and len(reference.path) > 1:
            importer, name = reference.module[0], reference.path[1]
            # A name that the root neither declares nor lists may come from one of its glob imports.
            sources = modules if name == "*" else owners.get(name, owners.get("*", set()))
            for imported in sources - {importer}:
                graph[importer].setdefault(imported, reference.place)
    return graph


def shortest_cycle(graph: Graph, first: str, second: str) -> list[str]:
    """The shortest cycle in which `first` imports `second`, or [] if there is none."""
    routes, seen = [[first, second]], {second}
    for route in routes:
        if first in graph[route[-1]]:
            return route
        unseen = sorted(graph[route[-1]].keys() - seen)
        seen.update(unseen)
        routes += [[*route, module] for module in unseen]
    return []


def check_crate(root_file: Path) -> Iterator[str]:
    references = list(read(root_file, ()))
    modules = {path.stem for path in root_file.parent.iterdir()} - {"lib", "main", "bin"}
    graph = import_graph(references, modules)
    cycles = [shortest_cycle(graph, first, second) for first in sorted(graph) for second in graph[first]]
    for cycle in {frozenset(cycle): cycle for cycle in reversed(cycles) if cycle}.values():
        steps = zip(cycle, cycle[1:] + cycle[:1], strict=True)
        places = "".join(
            f"\n    {graph[importer][imported]} imports {imported}" for importer, imported in steps
        )
        yield f"{root_file.parent}: import cycle: {' -> '.join([*cycle, cycle[0]])}{places}"
    cli_importers = [imports["cli"] for imports in graph.values() if "cli" in imports]
    for reference in references:
        is_foreign_cli = reference.path[0] != "crate" and reference.path[1:2] == ("cli",)
        if is_foreign_cli and reference.module and "cli" not in reference.module:
            cli_importers.append(reference.place)
    for place in dict.fromkeys(cli_importers):
        yield f"{place}: only a crate's root and a cli/ folder may import cli; move what is needed out of cli"


def check_clap(file: Path) -> Iterator[str]:
    source = Source(file)
    mentions = [index for index, token in enumerate(source.tokens) if re.fullmatch(r"clap(_\w+)?", token)]
    if mentions:
        yield f"{source.place(mentions[0])}: clap belongs in a cli/ folder"


def problems(repository: Path) -> Iterator[str]:
    for file in sorted(repository.rglob("*.rs")):
        relative = file.relative_to(repository)
        folders = relative.parts[:-1]
        # Cargo's build folder is the target/ beside a Cargo.toml.
        above = [repository / folder for folder in relative.parents if folder.name == "target"]
        if any(folder.with_name("Cargo.toml").exists() for folder in above):
            continue
        if "cli" not in folders:
            yield from check_clap(file)
        if folders[-1:] == ("src",) and file.stem in ("lib", "main"):
            yield from check_crate(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("repository", nargs="?", type=Path, default=Path(__file__).parent.parent)
    repository = parser.parse_args().repository
    if not (repository / "Cargo.toml").is_file():
        parser.error(f"{repository} has no Cargo.toml; give the repository's root")
    found = list(problems(repository))
    print("\n".join(found) or "Imports run one way, and clap is only in cli/.")
    sys.exit(1 if found else 0)


if __name__ == "__main__":
    main()
