"""Runs the soak with a budget of a quarter of its data, and reports its traffic and memory."""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from running import Event, Outcome, Running, preload_variables, started

SECONDS_TO_FINISH = 30
MEMORY_SAMPLES = 10
# Random use has nothing to learn, and this policy moves every page that is used.
DEFAULT_POLICY = "lru"


def own_memory_mib(pid: int) -> float | None:
    """Frames are the driver's, and do not count. None once the process is ending."""
    found = re.search(r"^RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return int(found[1]) / 1024 if found else None


def watch_memory(running: Running, seconds: int) -> list[float]:
    samples = []
    for _ in range(MEMORY_SAMPLES):
        with contextlib.suppress(subprocess.TimeoutExpired):
            running.process.wait(seconds / MEMORY_SAMPLES)
            break
        if (mebibytes := own_memory_mib(running.process.pid)) is not None:
            samples.append(mebibytes)
    return samples


def soak(options: argparse.Namespace) -> tuple[Outcome, list[float]]:
    build = options.build.resolve()
    files = (build / "tests" / name for name in ("soak", "soak_kernels.fatbin"))
    command = [str(word) for word in (*files, options.seconds, options.mebibytes, options.seed)]
    variables = {
        **preload_variables(build, options.mebibytes // 4),
        "SPILLWAY_POLICY": os.environ.get("SPILLWAY_POLICY") or DEFAULT_POLICY,
        "SPILLWAY_LOG_SIZE": "1M",
    }
    with (
        tempfile.TemporaryDirectory(prefix="spillway-soak-") as scratch,
        started(command, variables, Path(scratch, "paged")) as running,
    ):
        deadline = time.monotonic() + options.seconds + SECONDS_TO_FINISH
        memory_mib = watch_memory(running, options.seconds)
        return running.finish(deadline), memory_mib


def copied_in(summary: Event, allocated_bytes: int) -> int:
    """A lower bound. The first fetch of a new page copies nothing, so none of those is counted."""
    return max(int(summary["fetched_bytes"] + summary["prefetched_bytes"]) - allocated_bytes, 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of libspillway.so and tests/soak")
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--mebibytes", type=int, default=4096, help="of data (default: 4096)")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.seconds < 1 or options.mebibytes < 64:
        parser.error("it takes at least 1 second and 64 MiB")

    outcome, memory_mib = soak(options)
    print(outcome.describe())
    if outcome.status != 0:
        print(f"FAILED: {'it hung' if outcome.status is None else f'status {outcome.status}'}")
        return 1
    summary = outcome.logs[0].summary if outcome.logs else {}
    if not summary.get("written_back_bytes"):
        print("FAILED: it was not paged")
        return 1
    inward = copied_in(summary, int(outcome.printed("allocated_bytes") or 0))
    outward = summary["written_back_bytes"]
    print(
        f"No wrong byte in {options.seconds} s. At least {(inward + outward) / 1e9:.1f} GB crossed "
        f"the link: {inward / 1e9:.1f} to the GPU and {outward / 1e9:.1f} from it."
    )
    print("Its own host memory over time, in MiB:", *(f"{each:.1f}" for each in memory_mib))
    return 0


if __name__ == "__main__":
    sys.exit(main())
