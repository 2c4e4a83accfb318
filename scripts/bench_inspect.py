#!/usr/bin/env python3
"""Measures what inspecting costs: a report on a large log, and stacks for each allocation.

Needs no GPU, but times the stacks on one with --gpu. Exits 1 if a target is missed.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

PAGE = 2 << 20
BASE = 0x690000000000
ARRAYS, PAGES_EACH = 400, 32
MOST_SECONDS, MOST_MEMORY_MB, MOST_PAGE_MB, MOST_STACK_US = 20, 300, 5, 20


def event(seconds: float, name: str, fields: str) -> str:
    return f'{{"t":{seconds:.6f},"event":"{name}",{fields}}}\n'


def span(offset: int, size: int) -> str:
    return f'"address":"{BASE + offset:#x}","bytes":{size}'


def random_paging() -> Iterator[str]:
    """Random moves make the map as intricate, and so the page as large, as it can be."""
    choose = random.Random(1).randrange
    for array in range(ARRAYS):
        yield event(0, "alloc", span(array * PAGES_EACH * PAGE, PAGES_EACH * PAGE))
        yield event(0, "kernel", f'"kernel":{array + 1},"name":"_Z4stepILi{array}EEvPf"')
    on_host = [False] * ARRAYS
    move = f'"reason":"demand","copied_bytes":{PAGE},"seconds":0.000153871'
    seconds = 0.0
    while True:
        array = choose(ARRAYS)
        on_host[array] = not on_host[array]
        for page in range(array * PAGES_EACH, (array + 1) * PAGES_EACH):
            seconds += 0.0002
            yield event(
                seconds, "evict" if on_host[array] else "fetch", f"{span(page * PAGE, PAGE)},{move}"
            )
        yield event(seconds, "stall", f'"kernel":{array + 1},"seconds":0.005,"idle_seconds":0')


def endless_allocation() -> Iterator[str]:
    """Nothing is ever freed, which is the most that a reader can be asked to remember."""
    for count in range(sys.maxsize):
        yield event(count * 1e-4, "alloc", span(count * 512, 512) + ',"device":0')


def write_log(path: Path, events: Callable[[], Iterator[str]], size: int) -> None:
    with path.open("w") as log:
        size -= log.write(event(0, "start", '"version":1,"pid":1,"policy":"lru"'))
        size -= log.write(event(0, "device", f'"device":0,"budget_bytes":{12 << 30}'))
        for line in events():
            size -= log.write(line)
            if size <= 0:
                return


def measure(command: list[str | Path]) -> tuple[float, float]:
    """Returns its seconds, and its peak memory in MB."""
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[1]} failed")
    return time.monotonic() - start, usage.ru_maxrss * 1024 / 1e6


def allocation_microseconds(build: Path, scratch: Path, stacks: str, on_gpu: bool) -> float:
    program = [build / "demo/allocation_cost", build / "demo/kernels.fatbin"]
    command: list[str | Path] = [
        build / "spillway",
        "run",
        "--quiet",
        f"--stacks={stacks}",
        *program,
    ]
    variables = os.environ | {"XDG_STATE_HOME": str(scratch)}
    if not on_gpu:
        variables["LD_LIBRARY_PATH"] = str(build / "sim")
    return statistics.median(
        float(subprocess.check_output(command, env=variables)) for _ in range(5)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--megabytes", type=int, default=1000, help="of each log")
    parser.add_argument("--gpu", action="store_true", help="use the real driver, not the simulator")
    options = parser.parse_args()
    build = options.build.resolve()
    results: list[tuple[str, float, float]] = []
    with tempfile.TemporaryDirectory() as folder:
        log, page = Path(folder, "large.jsonl"), Path(folder, "page.html")
        for events in (random_paging, endless_allocation):
            write_log(log, events, options.megabytes * 10**6)
            seconds, memory = measure([build / "spillway", "report", log, "--html", page])
            name = events.__name__.replace("_", " ")
            results += [
                (f"{name}: seconds", seconds, MOST_SECONDS),
                (f"{name}: MB of memory", memory, MOST_MEMORY_MB),
                (f"{name}: MB of page", page.stat().st_size / 1e6, MOST_PAGE_MB),
            ]
        off, on = (
            allocation_microseconds(build, Path(folder), it, options.gpu) for it in ("off", "on")
        )
    results.append((f"stacks: us added to an allocation of {off:.1f}", on - off, MOST_STACK_US))
    for name, figure, most in results:
        print(f"{name:<44}{figure:8.2f}  {'under' if figure < most else 'OVER'} {most}")
    return 0 if all(figure < most for _, figure, most in results) else 1


if __name__ == "__main__":
    sys.exit(main())
