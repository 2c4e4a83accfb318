#!/usr/bin/env python3
"""Checks that includes point down the layers, and that no folder holds too many files."""

import argparse
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

# Bottom first. A file may include from its own layer and from those before it. A folder's layer
# is its first two levels, so `tools` stands for the files that lie directly in tools/.
LAYERS = (
    "support/base",
    "support/cuda",
    "support/settings",
    "support/log",
    "support/disk",
    "support/run",
    "kernels",
    "policy/paging",
    "policy/sharing",
    "pager/driver",
    "pager/memory",
    "pager/work",
    "pager/state",
    "pager/tiers",
    "pager/moves",
    "pager/sharing",
    "pager/gate",
    "pager/alloc",
    "pager/process",
    "interpose/base",
    "interpose/adapters",
    "interpose",
    "interpose/graphs",
    "tools/base",
    "tools/output",
    "tools/http",
    "tools/logs",
    "tools/report",
    "tools/live",
    "tools/run",
    "tools/replay",
    "tools/doctor",
    "tools/reference",
    "tools",
)
# Above all layers, and with none inside them.
UNLAYERED = ("scripts", "tests")

# The aim is 30. The slack lets a change add a few files before it has to split the folder.
MOST_FILES_IN_A_FOLDER = 40

SOURCE_SUFFIXES = (".cpp", ".hpp", ".h", ".inc", ".cu", ".cuh", ".S")
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: Path) -> str:
    return "/".join(path.parent.parts[:2])


def height_of(path: Path) -> int | None:
    if path.parts[0] in UNLAYERED:
        return len(LAYERS)
    return LAYERS.index(layer_of(path)) if layer_of(path) in LAYERS else None


def includes_in(source: Path) -> Iterator[tuple[int, Path]]:
    """Yields the line and the target of each include that names a file of the repository."""
    text = source.read_text(encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(text.split("\n"), 1):
        if match := INCLUDE.match(line):
            places = (source.parent / match[1], Path(match[1]))
            if target := next((place for place in places if place.is_file()), None):
                yield number, Path(os.path.relpath(target))


def layer_faults(source: Path) -> Iterator[str]:
    height = height_of(source)
    if height is None:
        yield f"{source.parent}/ is not in LAYERS; add it in scripts/check_layers.py"
        return
    for number, target in includes_in(source):
        if (height_of(target) or 0) > height:
            yield f"{source}:{number}: includes {target}, which is above {layer_of(source)}/"


def faults(files: list[Path]) -> Iterator[str]:
    for file in files:
        if file.suffix in SOURCE_SUFFIXES:
            yield from layer_faults(file)
    for folder, count in Counter(file.parent for file in files).items():
        if count > MOST_FILES_IN_A_FOLDER:
            yield f"{folder}/ holds {count} files; split it into folders of about 30 at most"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="all of them, from the root folder")
    found = dict.fromkeys(faults(parser.parse_args().files))
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
