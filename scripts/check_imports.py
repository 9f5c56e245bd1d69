#!/usr/bin/env python3
"""Checks that the Rust code's imports run one way, and that clap stays in cli/.

    scripts/check_imports.py [REPOSITORY]

It prints each of these problems, and exits 1 if there is any:

- Top-level modules of a crate's src/ import each other, directly or through other modules.
- A module names a `cli`. Only a crate's root and the code in a cli/ folder may.
- A file outside a cli/ folder names clap.

Code that is compiled only for tests is exempt from the first two rules.
"""

import graphlib
import itertools
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

NOT_CODE = r"""(?s)//[^\n]*|/\*.*?\*/|\b[bc]?r(\#*)".*?"\1|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.[^']*)'"""
TEST_ITEM = r"#\[(?:test\]|cfg\((?:all\()?test\b)[^{};]*[{};]"


def code_of(file: Path) -> str:
    return re.sub(NOT_CODE, " ", file.read_text(encoding="utf-8"))


def block_end(code: str, start: int) -> int:
    """The index after the block that opens at `start`, or after that one character if it is no brace."""
    depths = itertools.accumulate((char == "{") - (char == "}") for char in code[start:])
    return next(end for end, depth in enumerate(depths, start + 1) if depth <= 0)


def modules(file: Path, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Path, str]]:
    """The path, file and code of a module, and then of each module below it. Tests are left out."""
    code = code_of(file)
    while test := re.search(TEST_ITEM, code):
        code = code[: test.start()] + code[block_end(code, test.end() - 1) :]
    yield path, file, code
    folder = file.parent if file.stem in ("lib", "main", "mod") else file.with_suffix("")
    for name in re.findall(r"\bmod (\w+);", code):
        flat = folder / f"{name}.rs"
        yield from modules(flat if flat.exists() else folder / name / "mod.rs", (*path, name))


def names_from_root(code: str, depth: int) -> Iterator[str]:
    """The names that a module at this depth takes from its crate's root."""
    for found in re.finditer(rf"\b(?:crate::|(?:super::){{{depth}}})(?=(\w+|[*{{]))", code):
        tree = code[found.end() + 1 : block_end(code, found.end()) - 1] if found[1] == "{" else found[1]
        while "{" in tree:
            tree = re.sub(r"\{[^{}]*\}", "", tree)
        yield from re.findall(r"(?:^|,)\s*(\w+|\*)", tree)


def check_crate(root: Path) -> Iterator[str]:
    (_, _, root_code), *others = modules(root)
    # For each top-level module, the modules that it imports, each with a file that does so.
    graph: dict[str, dict[str, Path]] = {path[0]: {} for path, _, _ in others}
    # `crate::Name` imports the module from which the root took that name, perhaps by a glob.
    owners: dict[str, set[str]] = {}
    for module, tree in re.findall(r"\buse (?:crate::|self::)?(\w+)\b([^;]*);", root_code):
        for name in re.findall(r"\w+|\*", tree):
            owners.setdefault(name, set()).update({module} & graph.keys())
    known = owners | {module: {module} for module in graph} | {"*": set(graph)}
    for path, file, code in others:
        imported = {
            m for name in names_from_root(code, len(path)) for m in known.get(name, owners.get("*", ()))
        }
        graph[path[0]] |= dict.fromkeys(sorted(imported - {path[0]}), file)
        if "cli" not in path and ("cli" in imported or re.search(r"\bcli\b", code)):
            yield f"{file}: only a crate's root and a cli/ folder may import cli; move what is needed out of cli"
    while True:
        try:
            return graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            steps = list(itertools.pairwise(reversed(error.args[1])))
            yield "import cycle:" + "".join(f"\n    {graph[a].pop(b)} imports {b}" for a, b in steps)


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
