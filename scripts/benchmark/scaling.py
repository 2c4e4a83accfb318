"""What an allocation, a free and a launch cost as the number of live allocations grows."""

import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from .card import BenchError, last_line
from .catalog import Mode
from .event_log import Event, parse_object, read_events, summary_of
from .runner import Run, environment
from .scoring import went_unpaged

NAME = "allocations"
MODE_NAMES = ("resident", "fits", "learned")
LIVE_COUNTS = (10_000, 100_000)
STARTS = 7
# Under half of what the smaller count takes.
BUDGET_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Scaling:
    mode: str
    costs: list[Event]  # one for each count
    failure: str | None = None
    startup_ms: float | None = None  # of the quickest process that makes one launch


def command_beside(library: Path) -> list[str]:
    files = [library.parent / "demo" / name for name in ("live_allocations", "kernels.fatbin")]
    for file in files:
        if not file.is_file():
            raise BenchError(f"{file} does not exist; run make bench-programs")
    return [str(file) for file in files]


def measure(library: Path, mode: Mode, log_folder: Path, timeout_s: float) -> Scaling:
    log = log_folder / f"{NAME}-{mode.name}.jsonl"

    def run(counts: tuple[int, ...]) -> tuple[subprocess.CompletedProcess[str], float]:
        log.unlink(missing_ok=True)
        started = time.monotonic()
        done = subprocess.run(
            [*command_beside(library), *map(str, counts)],
            env=environment(library, mode, BUDGET_BYTES, log),
            capture_output=True,
            text=True,
            timeout=timeout_s,
            check=False,
        )
        return done, time.monotonic() - started

    try:
        startup_s = None if mode.policy else min(run(())[1] for _ in range(STARTS))
        done, _ = run(LIVE_COUNTS)
    except subprocess.TimeoutExpired:
        return Scaling(mode.name, [], f"gave up after {timeout_s:g} s")
    if done.returncode != 0:
        return Scaling(mode.name, [], f"status {done.returncode}: {last_line(done.stderr)}")
    if went_unpaged(Run(mode, "finished", summary=summary_of(read_events(log)))):
        return Scaling(mode.name, [], "not paged")
    costs = list(filter(None, map(parse_object, done.stdout.splitlines())))
    return Scaling(mode.name, costs, startup_ms=startup_s and startup_s * 1e3)
