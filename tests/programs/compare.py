"""Runs one case bare and paged, side by side, and judges the pair. tests/run.sh calls this."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from cases import CASES, MIB, Case
from running import Event, Outcome, preload_variables, started

SKIPPED = 77
# Many cases run at once, and none computes much on the CPU.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def run_both(case: Case, build: Path, timeout_s: float) -> tuple[Outcome, Outcome]:
    command = case.command(build)
    common = {**ONE_THREAD, **case.variables}
    paging = {**common, **preload_variables(build, case.budget_mib), **case.settings}
    deadline = time.monotonic() + timeout_s
    with (
        tempfile.TemporaryDirectory(prefix="spillway-program-") as scratch,
        started(command, {**common, **case.bare_variables}, Path(scratch, "bare")) as bare,
    ):
        ended_first = bare.finish(deadline) if case.alone else None
        with started(command, paging, Path(scratch, "paged")) as paged:
            return ended_first or bare.finish(deadline), paged.finish(deadline)


def fault_in_running(outcome: Outcome) -> str | None:
    if outcome.status is None:
        return "ran out of time"
    if outcome.status != 0:
        return f"ended with status {outcome.status}"
    return None if outcome.printed("digest") else "printed no digest"


def was_paged(summary: Event, budget_mib: int) -> bool:
    return bool(
        summary
        and summary["peak_allocated_bytes"] >= 2 * budget_mib * MIB
        and summary["evictions"] > 0
        and summary["fetches"] + summary["prefetches"] > 0
    )


def fault_in_paging(case: Case, paged: Outcome, bare_digest: str | None) -> str | None:
    if bare_digest and paged.printed("digest") != bare_digest:
        return f"printed another digest than the bare run's {bare_digest}"
    logs = [log for log in paged.logs if was_paged(log.summary, case.budget_mib)]
    if len(logs) < case.paged_processes:
        return (
            "allocated twice the budget, evicted and fetched in "
            f"{len(logs)} of {case.paged_processes} processes"
        )
    if case.logged_event and not logs[0].counts()[case.logged_event]:
        return f"logged no {case.logged_event} event"
    gated, profiled = str(logs[0].summary["launches"]), paged.printed("launches")
    if case.counts_launches and gated != profiled:
        return f"had {gated} launches at the gate and {profiled} in CUPTI"
    return None


def judge(case: Case, build: Path, timeout_s: float) -> int:
    if missing := case.missing():
        print(f"not installed: {', '.join(missing)}")
        return SKIPPED
    bare, paged = run_both(case, build, timeout_s)
    bare_fault = fault_in_running(bare)
    paged_fault = fault_in_running(paged) or fault_in_paging(case, paged, bare.printed("digest"))
    if bare_fault:
        print(f"The bare run {bare_fault}:\n{bare.describe()}")
    if paged_fault:
        print(f"The paged run {paged_fault}:\n{paged.describe()}")
    return 1 if bare_fault or paged_fault else 0


def main() -> int:
    cases = {f"program: {case.name}": case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    listing = commands.add_parser("list", help="print the names of the cases that can run at once")
    listing.add_argument("--alone", action="store_true", help="those that cannot, instead")
    run = commands.add_parser("run", help=f"run one; the status is {SKIPPED} if it is skipped")
    run.add_argument("build", type=Path)
    run.add_argument("name", choices=cases, metavar="name")
    run.add_argument("--timeout", type=float, default=os.environ.get("PROGRAM_TIMEOUT") or "120")
    options = parser.parse_args()
    if options.command == "list":
        print("\n".join(name for name, case in cases.items() if case.alone == options.alone))
        return 0
    return judge(cases[options.name], options.build.resolve(), options.timeout)


if __name__ == "__main__":
    sys.exit(main())
