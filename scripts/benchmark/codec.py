"""The compression kernels' own speed, on one page of each kind of data."""

import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from .card import BenchError, last_line
from .event_log import Event, parse_object

NAME = "codec"


@dataclass(frozen=True)
class Codec:
    rates: list[Event] = field(default_factory=list)  # one for each kind
    failure: str | None = None


def measure(library: Path, timeout_s: float) -> Codec:
    command = [library.parent / "demo/codec_rate", library.parent / "tests/library_kernels.fatbin"]
    if missing := [file for file in command if not file.is_file()]:
        raise BenchError(f"{missing[0]} does not exist; run make bench-programs")
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=timeout_s, check=False
        )
    except subprocess.TimeoutExpired:
        return Codec(failure=f"gave up after {timeout_s:g} s")
    if done.returncode != 0:
        return Codec(failure=f"status {done.returncode}: {last_line(done.stderr)}")
    return Codec(list(filter(None, map(parse_object, done.stdout.splitlines()))))
