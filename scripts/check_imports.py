#!/usr/bin/env python3
"""Checks that the Rust code's imports run one way, and that clap stays in cli/.

    scripts/check_imports.py [REPOSITORY]

It prints each of these problems, and exits 1 if there is any:

- Sibling modules import each other, directly or through other siblings. This is checked in every folder, and a module
  counts together with the modules below it.
- A module names a `cli`. Only a crate's root and the code in a cli/ folder may.
- A file outside a cli/ folder names clap.

Code that is compiled only for tests is exempt from the first two rules.
"""

import graphlib
import itertools
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

NOT_CODE = r"""(?s)//[^\n]*|/\*.*?\*/|\b[bc]?r(\#*)".*?"\1|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.[^']*)'"""
TEST_ITEM = r"#\[(?:test\]|cfg\((?:all\()?test\b)[^{};]*[{};]"

# The segments of a Rust path. Those of a module count from its crate's root.
RustPath = tuple[str, ...]
# For each module of one folder, the siblings that it imports, each with a file that does so.
Graph = dict[str, dict[str, Path]]


@dataclass
class Module:
    path: RustPath
    file: Path
    code: str


def code_of(file: Path) -> str:
    return re.sub(NOT_CODE, " ", file.read_text(encoding="utf-8"))


def block_end(code: str, start: int) -> int:
    """The index after the block that opens at `start`, or after that one character if it is no brace."""
    depths = itertools.accumulate((char == "{") - (char == "}") for char in code[start:])
    return next(end for end, depth in enumerate(depths, start + 1) if depth <= 0)


def modules(file: Path, path: RustPath = ()) -> Iterator[Module]:
    """The module in `file`, and then each module below it. Tests are left out."""
    code = code_of(file)
    while test := re.search(TEST_ITEM, code):
        code = code[: test.start()] + code[block_end(code, test.end() - 1) :]
    yield Module(path, file, code)
    folder = file.parent if file.stem in ("lib", "main", "mod") else file.with_suffix("")
    for name in re.findall(r"\bmod (\w+);", code):
        flat = folder / f"{name}.rs"
        yield from modules(flat if flat.exists() else folder / name / "mod.rs", (*path, name))


def paths_at(code: str, start: int) -> Iterator[RustPath]:
    """The paths that begin at `start`. `a::{b, c::d}` holds two."""
    found = re.compile(r"\s*((?:\w+::)*)(\w+|[*{])").match(code, start)
    if not found:
        return
    prefix = tuple(found[1].split("::")[:-1])
    if found[2] != "{":
        yield (*prefix, found[2])
        return
    depth = 0
    for index in range(found.end() - 1, block_end(code, found.end() - 1)):
        depth += (code[index] == "{") - (code[index] == "}")
        if depth == 1 and code[index] in "{,":
            yield from ((*prefix, *rest) for rest in paths_at(code, index + 1))


def absolute(path: RustPath, module: Module) -> RustPath:
    """The path from the crate's root, for a `path` that is written in `module`."""
    result = module.path
    for segment in path:
        if segment == "crate":
            result = ()
        elif segment == "super":
            result = result[:-1]
        elif segment != "self":
            result = (*result, segment)
    return result


def outside_paths(module: Module) -> Iterator[RustPath]:
    """What `module` names through `crate::` or `super::`."""
    for found in re.finditer(r"(?<![\w:])(?:crate|super)::", module.code):
        yield from (absolute(path, module) for path in paths_at(module.code, found.start()))


def children_by_name(parent: Module, children: set[str]) -> dict[str, set[str]]:
    """The children that each name in `parent` stands for: a child, an item taken from one, or none."""
    owners: dict[str, set[str]] = defaultdict(set)
    for name in re.findall(r"\b(?:struct|enum|trait|type|const|static|fn) (\w+)", parent.code):
        owners[name] = set()
    for found in re.finditer(r"\buse ", parent.code):
        for written in paths_at(parent.code, found.end()):
            path = absolute(written, parent)
            depth = len(parent.path)
            if path[:depth] == parent.path and len(path) > depth + 1 and path[depth] in children:
                owners[path[-1]].add(path[depth])
    return dict(owners) | {child: {child} for child in children}


def sibling_graph(parent: Module, crate: list[Module]) -> Graph:
    depth = len(parent.path)
    below = [module for module in crate if len(module.path) > depth and module.path[:depth] == parent.path]
    graph: Graph = {module.path[depth]: {} for module in below}
    owners = children_by_name(parent, set(graph))
    for module in below:
        for path in outside_paths(module):
            if len(path) <= depth or path[:depth] != parent.path:
                continue
            # A name that the parent does not list may have come to it by a glob.
            imported = owners.get(path[depth], owners.get("*", set()))
            if path[depth] == "*":
                imported = set(graph)
            for sibling in sorted(imported - {module.path[depth]}):
                graph[module.path[depth]][sibling] = module.file
    return graph


def cycles(graph: Graph) -> Iterator[str]:
    while True:
        try:
            return graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            steps = list(itertools.pairwise(reversed(error.args[1])))
            yield "import cycle:" + "".join(f"\n    {graph[a].pop(b)} imports {b}" for a, b in steps)


def check_crate(root: Path) -> Iterator[str]:
    crate = list(modules(root))
    top_level = sibling_graph(crate[0], crate)
    for module in crate[1:]:
        imports_cli = top_level[module.path[0]].get("cli") == module.file
        if "cli" not in module.path and (imports_cli or re.search(r"\bcli\b", module.code)):
            yield f"{module.file}: only a crate's root and a cli/ folder may import cli; move what is needed out of cli"
    for parent in crate:
        yield from cycles(sibling_graph(parent, crate))


def problems(repository: Path) -> Iterator[str]:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z", "*.rs"]
    names = subprocess.check_output(listing, cwd=repository, text=True).split("\0")
    for name in (Path(name) for name in names if (repository / name).is_file()):
        if "cli" not in name.parts and re.search(r"\bclap(_\w+)?\b", code_of(repository / name)):
            yield f"{repository / name}: clap belongs in a cli/ folder"
        if name.parent.name == "src" and name.stem in ("lib", "main"):
            yield from check_crate(repository / name)


if __name__ == "__main__":
    repository = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent
    if not (repository / "Cargo.toml").is_file():
        sys.exit(__doc__)
    found = list(problems(repository))
    print("\n".join(found) or "Imports run one way, and clap is only in cli/.")
    sys.exit(1 if found else 0)
