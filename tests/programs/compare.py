"""Runs one case bare and paged, side by side, and judges the pair. tests/run.sh calls this."""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

from cases import CASES, MIB, Case
from operator_results import OperatorResults
from running import Event, Outcome, Running, preload_variables, started

SKIPPED = 77
# Many cases run at once, and none computes much on the CPU.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def run_pairs(case: Case, build: Path, timeout_s: float) -> list[tuple[Outcome, Outcome]]:
    """The bare and the paged run of each shard."""
    common = {**ONE_THREAD, "SPILLWAY_TEST_BUILD": str(build), **case.variables}
    poison = {"SPILLWAY_POISON": "on"} if "torch" in case.modules else {}
    paging = {**common, **preload_variables(build, case.budget_mib), **poison, **case.settings}
    deadline = time.monotonic() + timeout_s
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="spillway-program-"))

        def start(kind: str, variables: dict[str, str]) -> list[Running]:
            runs = []
            for shard in range(case.shards):
                numbers = [str(shard), str(case.shards)] if case.shards > 1 else []
                command, folder = case.command(build) + numbers, Path(scratch, f"{kind}-{shard}")
                runs.append(stack.enter_context(started(command, variables, folder)))
            return runs

        bare = start("bare", {**common, **case.bare_variables})
        ended_first = [run.finish(deadline) for run in bare] if case.alone else None
        paged = start("paged", paging)
        outcomes = ended_first or [run.finish(deadline) for run in bare]
        return list(zip(outcomes, [run.finish(deadline) for run in paged], strict=True))


def fault_in_running(outcome: Outcome) -> str | None:
    if outcome.status is None:
        return "ran out of time"
    if outcome.status != 0:
        return f"ended with status {outcome.status}"
    return None if outcome.printed("digest") else "printed no digest"


def was_paged(summary: Event, case: Case) -> bool:
    if not summary or summary["peak_allocated_bytes"] < 2 * case.budget_mib * MIB:
        return False
    if not case.must_move:
        return bool(summary["peak_host_bytes"] > 0)
    return bool(summary["evictions"] > 0 and summary["fetches"] + summary["prefetches"] > 0)


def fault_in_paging(case: Case, paged: Outcome, bare_digest: str | None) -> str | None:
    if bare_digest and paged.printed("digest") != bare_digest:
        return f"printed another digest than the bare run's {bare_digest}"
    logs = [log for log in paged.logs if was_paged(log.summary, case)]
    if len(logs) < case.paged_processes:
        return (
            "allocated twice the budget, "
            f"{'evicted and fetched' if case.must_move else 'and used the host'} "
            f"in {len(logs)} of {case.paged_processes} processes"
        )
    if case.logged_event and not logs[0].counts()[case.logged_event]:
        return f"logged no {case.logged_event} event"
    if case.drops_memory and not logs[0].summary["dropped_bytes"]:
        return "dropped no dead memory"
    if any(event["event"] == "adapter" and not event["active"] for event in logs[0].events):
        return "turned an adapter off"
    gated, profiled = str(logs[0].summary["launches"]), paged.printed("launches")
    if case.counts_launches and gated != profiled:
        return f"had {gated} launches at the gate and {profiled} in CUPTI"
    return None


def pair_passes(case: Case, bare: Outcome, paged: Outcome) -> bool:
    bare_fault = fault_in_running(bare)
    paged_fault = fault_in_running(paged) or fault_in_paging(case, paged, bare.printed("digest"))
    if bare_fault:
        print(f"The bare run {bare_fault}:\n{bare.describe()}")
    if paged_fault:
        print(f"The paged run {paged_fault}:\n{paged.describe()}")
    if step_s := paged.printed("step_s"):
        print(f"a step took {step_s} s paged and {bare.printed('step_s')} s bare, side by side")
    return not (bare_fault or paged_fault)


def judge(case: Case, build: Path, timeout_s: float) -> int:
    if missing := case.missing():
        print(f"not installed: {', '.join(missing)}")
        return SKIPPED
    pairs = run_pairs(case, build, timeout_s)
    verdicts = [pair_passes(case, bare, paged) for bare, paged in pairs]
    if case.prints_operators:
        operators = OperatorResults()
        for bare, paged in pairs:
            operators.add(bare.stdout, paged.stdout)
        print(operators.describe())
        verdicts.append(operators.passed())
    return 0 if all(verdicts) else 1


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
        names = [name for name, case in cases.items() if case.needs_the_machine == options.alone]
        print("\n".join(names))
        return 0
    return judge(cases[options.name], options.build.resolve(), options.timeout)


if __name__ == "__main__":
    sys.exit(main())
