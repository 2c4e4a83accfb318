"""Runs the soak with a budget of a quarter of its data, and reports what crossed the link."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from running import Event, Outcome, preload_variables, started

SECONDS_TO_FINISH = 30
# Random use has nothing to learn, and this policy moves every page that is used.
DEFAULT_POLICY = "lru"


def soak(options: argparse.Namespace) -> Outcome:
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
        return running.finish(time.monotonic() + options.seconds + SECONDS_TO_FINISH)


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

    outcome = soak(options)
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
    return 0


if __name__ == "__main__":
    sys.exit(main())
