"""Step time over floor, and whether each run can be believed.

link bound = (peak allocated - budget) / host-to-device rate
floor      = max(resident step time, link bound)
"""

from dataclasses import dataclass

from .catalog import GIB, Plan
from .event_log import moved_bytes
from .runner import Run

WRONG_DIGEST = "WRONG DIGEST"
NOT_PAGED = "not paged"


@dataclass(frozen=True)
class Cell:
    verdict: str  # "ok", WRONG_DIGEST, NOT_PAGED, or the outcome of a run with no result
    step_s: float | None = None
    over_floor: float | None = None
    digest: str | None = None


@dataclass(frozen=True)
class Row:
    name: str
    peak_bytes: int | None
    budget_bytes: int
    resident_s: float | None
    link_bound_s: float | None
    floor_s: float | None
    digest_from: str | None  # the mode that the others are compared with
    cells: dict[str, Cell]  # by mode


def went_unpaged(run: Run) -> bool:
    """True if the library was idle, or a budget had no effect because it never saw the memory."""
    if not run.mode.preloaded or run.outcome != "finished":
        return False
    spilled = moved_bytes(run.summary) + run.summary.get("peak_host_bytes", 0) > 0
    return not run.summary or (run.mode.policy is not None and not spilled)


def score_cell(name: str, run: Run, digest: str | None, floor_s: float | None) -> Cell:
    result = run.results.get(name)
    if result is None:
        return Cell(run.outcome)
    verdict = "ok"
    if not run.mode.is_peer and result["digest"] != digest:
        verdict = WRONG_DIGEST
    elif went_unpaged(run):
        verdict = NOT_PAGED
    # The floor is not that of the disk's smaller budget.
    under_budget = (run.mode.policy is not None or run.mode.is_peer) and run.mode.name != "disk"
    ratio = result["step_s"] / floor_s if verdict == "ok" and under_budget and floor_s else None
    return Cell(verdict, result["step_s"], ratio, result["digest"])


def score_row(name: str, plan: Plan, runs: list[Run], link_bytes_per_s: float) -> Row:
    """`runs` are in the order of MODES, so the first with a figure is the best source of it."""
    own = [run for run in runs if name in run.results and not run.mode.is_peer]
    reference = own[0] if own else None
    digest = reference.results[name]["digest"] if reference else None
    resident_s = next((r.results[name]["step_s"] for r in own if r.mode.policy is None), None)
    peak = next((run.peak_allocated[name] for run in own if name in run.peak_allocated), None)

    link_bound_s = floor_s = None
    if peak is not None:
        must_cross = max(min(peak, plan.workload.used_gib * GIB) - plan.budget_bytes, 0)
        must_cross = must_cross if plan.has_budget else 0
        if name in plan.workload.read_gib:
            must_cross = min(must_cross, plan.workload.read_gib[name] * GIB)
        link_bound_s = plan.workload.passes * must_cross / link_bytes_per_s
        floor_s = max(resident_s or 0, link_bound_s)
    cells = {run.mode.label: score_cell(name, run, digest, floor_s) for run in runs}
    digest_from = reference.mode.label if reference else None
    return Row(name, peak, plan.budget_bytes, resident_s, link_bound_s, floor_s, digest_from, cells)


@dataclass(frozen=True)
class Score:
    plan: Plan
    runs: list[Run]
    rows: list[Row]

    def failures(self) -> list[str]:
        failures = [
            f"{self.plan.subject(row.name)} under {mode}: "
            f"the digest differs from that under {row.digest_from}"
            for row in self.rows
            for mode, cell in row.cells.items()
            if cell.verdict == WRONG_DIGEST
        ]
        for run in self.runs:
            if run.mode.is_peer or run.mode.of_baseline:
                continue
            if run.outcome == "failed" or (run.outcome == "timed out" and not run.mode.is_slow):
                subject = self.plan.subject(self.plan.workload.name)
                failures.append(f"{subject} under {run.mode.label}: {run.detail}")
        return failures


def score(plan: Plan, runs: list[Run], link_bytes_per_s: float) -> Score:
    return Score(plan, runs, [score_row(row, plan, runs, link_bytes_per_s) for row in plan.rows])
