"""Runs in a server's own Python, to list its packages or to link some of them into a folder.

    packages.py                       prints each package's version, as JSON
    packages.py link FOLDER NAME...   links each package's files into FOLDER/NAME, and prints the names that worked
    packages.py copy FOLDER NAME...   copies them, so that they can leave a container

It writes nothing into the environment.
"""

from __future__ import annotations

import sys

# The working directory is on the path of this script, and a file in it must not stand in for a standard module.
sys.path = [folder for folder in sys.path if folder]

import json
import re
import shutil
from importlib import metadata
from pathlib import Path


def installed() -> dict[str, metadata.Distribution]:
    """Of two packages with one name, Python imports the first on its path."""
    found: dict[str, metadata.Distribution] = {}
    for package in metadata.distributions():
        if name := package.metadata["Name"]:
            found.setdefault(re.sub(r"[^a-z0-9]+", "-", name.lower()), package)
    return found


def link(package: metadata.Distribution, folder: Path, copies: bool) -> bool:
    """Links files and not folders, since packages can share a folder and Python writes its caches into one."""
    files = [file for file in package.files or [] if ".." not in file.parts and not file.is_absolute()]
    for file in files:
        target, source = folder / file, Path(str(package.locate_file(file))).absolute()
        if file.suffix != ".pyc" and not target.is_symlink():
            target.parent.mkdir(parents=True, exist_ok=True)
            if not copies:
                target.symlink_to(source)
            elif source.is_file():
                shutil.copy(source, target)
    # An editable install is only a pointer to its source, which Python does not follow from such a folder.
    return any(file.suffix in (".py", ".so") and "__editable__" not in file.name for file in files)


def main() -> None:
    packages = installed()
    if len(sys.argv) == 1:
        print(json.dumps({name: package.version for name, package in packages.items()}))
    else:
        copies = sys.argv[1] == "copy"
        folder = Path(sys.argv[2])
        names = [name for name in sys.argv[3:] if name in packages]
        print(json.dumps([name for name in names if link(packages[name], folder / name, copies)]))


main()
