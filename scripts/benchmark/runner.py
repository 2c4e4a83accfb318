"""Runs workloads in their modes, one at a time, each with all its phases in one process."""

import contextlib
import importlib.util
import os
import re
import sys
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from . import disk
from .card import BenchError
from .catalog import WORKLOAD_FOLDER, Mode, Plan
from .device_memory import DevicePeak, MemorySource, PeakSampler
from .event_log import (
    Event,
    Inflow,
    Traffic,
    inflow_before,
    peak_allocated_until,
    read_events,
    summary_of,
    traffic_in,
)
from .process import WorkloadProcess

# The first import on a fresh machine reads gigabytes from the disk.
IMPORT_TIMEOUT_S = 300
STEADY_STEPS = 2
VARIABLES_SET_BY_MODE = tuple(
    f"SPILLWAY_{name}"
    for name in ("VRAM", "POLICY", "OVERLAP", "COMPRESS", "DISK", "LOG", "LOG_SIZE", "DISABLE")
)


@dataclass
class Run:
    mode: Mode
    outcome: Literal["finished", "timed out", "failed", "skipped"]
    detail: str = ""
    wall_s: float = 0
    results: dict[str, Event] = field(default_factory=dict)  # the workload's lines, by row
    peak_allocated: dict[str, int] = field(default_factory=dict)  # by row
    summary: Event = field(default_factory=dict)
    device_peak: DevicePeak | None = None
    inflow: dict[str, Inflow | None] = field(default_factory=dict)  # by row, in its last steps
    traffic: dict[str, Traffic | None] = field(default_factory=dict)  # by row
    disk_bytes_per_s: float | None = None


def reason_to_skip(plan: Plan, mode: Mode) -> str | None:
    peer = plan.workload.peer if mode.is_peer else None
    if mode.is_peer and not peer:
        return "it has no way of its own"
    if mode.is_tier and mode.name not in plan.workload.tier_modes:
        return ""
    if mode.policy is None and not plan.fits_resident:
        return "it does not fit this card"
    if (variable := plan.workload.model_variable) and not os.environ.get(variable):
        return f"{variable} names no model"
    for module in plan.workload.modules + (peer.modules if peer else ()):
        if importlib.util.find_spec(module) is None:
            return f"{module} is not installed"
    return None


def environment(library: Path, mode: Mode, budget_bytes: int, log: Path) -> dict[str, str]:
    variables = {k: v for k, v in os.environ.items() if k not in VARIABLES_SET_BY_MODE}
    if not mode.preloaded:
        return variables
    preload = [*variables.get("LD_PRELOAD", "").split(), str(library)]
    return {
        "SPILLWAY_CONFIG": os.devnull,  # the user's own file must not colour the figures
        **variables,
        "LD_PRELOAD": ":".join(preload),
        "SPILLWAY_VRAM": str(mode.budget_of(budget_bytes)) if mode.policy else "auto",
        "SPILLWAY_COMPRESS": "on" if mode.name == "compress" else "off",
        "SPILLWAY_POLICY": mode.policy or "learned",
        **({"SPILLWAY_OVERLAP": mode.overlap} if mode.overlap else {}),
        "SPILLWAY_LOG": str(log),
        "SPILLWAY_LOG_SIZE": "2G",
    }


def peaks_by_row(rows: list[str], results: dict[str, Event], events: list[Event]) -> dict[str, int]:
    """The summary has the last phase's peak. An earlier phase's is rebuilt from the log."""
    peaks = {}
    for row, result in results.items():
        if row == rows[-1]:
            peak = summary_of(events).get("peak_allocated_bytes")
        else:
            # Stop inside its last step: the next phase allocates as soon as the line is out.
            peak = peak_allocated_until(events, result["unix_time"] - result["step_s"])
        if peak:
            peaks[row] = peak
    return peaks


@dataclass(frozen=True)
class Job:
    plan: Plan
    mode: Mode
    timeout_s: float

    def gives_results_of(self, other: "Job") -> bool:
        """Budgets and settings do not reach a resident run, so one serves several plans."""
        return (
            self.mode.name == other.mode.name == "resident"
            and (self.plan.workload, self.plan.flags) == (other.plan.workload, other.plan.flags)
            and self.plan.phases[: len(other.plan.phases)] == other.plan.phases
        )


@dataclass(frozen=True)
class Runner:
    library: Path
    baseline: Path | None
    build: Path
    log_folder: Path
    cache_folder: Path
    memory: MemorySource
    steps: int | None
    disk_folder: Path
    most_waiting: int

    def run_all(self, jobs: Sequence[Job]) -> Generator[Run, None, None]:
        """One run for each job, in order.

        Processes start in groups. A whole group imports before the first of it gets the GPU, so
        that nothing competes with a timed run for the CPU.
        """
        sources = [
            next((n for n in range(index) if jobs[n].gives_results_of(job)), index)
            for index, job in enumerate(jobs)
        ]
        reasons = [reason_to_skip(job.plan, job.mode) for job in jobs]
        started = [n for n in range(len(jobs)) if sources[n] == n and reasons[n] is None]
        for index in started:
            if not (program := self.build / jobs[index].plan.workload.script).is_file():
                raise BenchError(f"{program} does not exist; run make bench-programs")
        early = [n for n in started if jobs[n].plan.workload.is_python and self.most_waiting]
        runs: list[Run] = []
        waiting: dict[int, WorkloadProcess] = {}
        with contextlib.ExitStack() as stack:
            for index, job in enumerate(jobs):
                if early and index == early[0]:
                    group, early = early[: self.most_waiting], early[self.most_waiting :]
                    waiting = self._start_early({n: jobs[n] for n in group}, stack)
                if (reason := reasons[index]) is not None:
                    runs.append(Run(job.mode, "skipped", reason))
                elif sources[index] != index:
                    runs.append(replace(runs[sources[index]], wall_s=0))
                else:
                    runs.append(self._run(job, waiting.get(index), stack))
                yield runs[-1]

    def _start_early(
        self, jobs: dict[int, Job], stack: contextlib.ExitStack
    ) -> dict[int, WorkloadProcess]:
        began = time.monotonic()
        processes = {n: self._start(job, stack, early=True) for n, job in jobs.items()}
        for index, process in list(processes.items()):
            if not process.waits_quietly(began + IMPORT_TIMEOUT_S):
                processes.pop(index).close()  # it starts again when the GPU is its own
        seconds = time.monotonic() - began
        print(f"{len(processes)} of {len(jobs)} imported in {seconds:.0f} s", file=sys.stderr)
        return processes

    def _log(self, job: Job) -> Path:
        plan = job.plan
        words = [plan.subject(plan.workload.name), job.mode.label]
        if job.mode.name == "resident":
            words[0] = "-".join([plan.workload.name, *plan.phases])
        elif not plan.has_budget or plan.budget_bytes != plan.workload.budget_gib * 2**30:
            words.insert(1, f"{plan.budget_bytes >> 20}M" if plan.has_budget else "auto")
        return self.log_folder / (re.sub(r"[^\w-]", "_", "-".join(words)) + ".jsonl")

    def _command(self, plan: Plan, mode: Mode) -> list[str]:
        workload = plan.workload
        command = [sys.executable] if workload.is_python else []
        command += [str(self.build / workload.script), *workload.arguments]
        command += [*plan.phases, *plan.flags]
        if self.steps and workload.takes_steps:
            command += ["--steps", str(self.steps)]
        if mode.is_peer and workload.peer:
            command += workload.peer.flags(plan.budget_bytes)
        return command

    def _variables(self, job: Job) -> dict[str, str]:
        plan, mode = job.plan, job.mode
        library = self.baseline if mode.of_baseline and self.baseline else self.library
        variables = environment(library, mode, plan.budget_bytes, self._log(job))
        if mode.name == "disk":
            variables["SPILLWAY_HOST"] = variables["SPILLWAY_VRAM"]
            variables["SPILLWAY_DISK"] = str(self.disk_folder)
        settings = dict(plan.settings) if mode.preloaded else {}
        settings.pop("allocator", None)  # the workload's environment has it
        paths = [str(WORKLOAD_FOLDER), variables.get("PYTHONPATH")]
        return {
            # XLA chooses kernels by timing them, so two runs agree only if they share its cache.
            "JAX_COMPILATION_CACHE_DIR": str(self.cache_folder),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
            **variables,
            "PYTHONPATH": ":".join(filter(None, paths)),
            "SPILLWAY_TEST_BUILD": str(self.build),
            **plan.workload.environment,
            **{f"SPILLWAY_{key.upper()}": value for key, value in settings.items()},
        }

    def _start(self, job: Job, stack: contextlib.ExitStack, early: bool) -> WorkloadProcess:
        log = self._log(job)
        log.unlink(missing_ok=True)
        command, variables = self._command(job.plan, job.mode), self._variables(job)
        process = WorkloadProcess(command, variables, log.with_suffix(".stderr"), early)
        stack.callback(process.close)
        return process

    def _run(self, job: Job, process: WorkloadProcess | None, stack: contextlib.ExitStack) -> Run:
        sampler = PeakSampler(self.memory)
        began = time.monotonic()
        process = process or self._start(job, stack, early=False)
        status = process.run(job.timeout_s, sampler.sample)
        run = Run(job.mode, "finished", "", time.monotonic() - began, process.results)
        run.device_peak = sampler.peak()
        if status is None:
            run.outcome, run.detail = "timed out", f"gave up after {job.timeout_s:g} s"
        elif status != 0:
            run.outcome, run.detail = "failed", f"status {status}: {process.last_words()}"
        elif missing := [row for row in job.plan.rows if row not in run.results]:
            run.outcome, run.detail = "failed", f"no result for {', '.join(missing)}"
        self._read_log(job, run)
        return run

    def _read_log(self, job: Job, run: Run) -> None:
        events = read_events(self._log(job))
        run.summary = summary_of(events)
        run.peak_allocated = peaks_by_row(job.plan.rows, run.results, events)
        for row, result in run.results.items():
            run.traffic[row] = traffic_in(events, result["later_half"])
            if job.mode.is_tier:
                seconds = STEADY_STEPS * result["step_s"]
                run.inflow[row] = inflow_before(events, result["unix_time"], seconds)
        if job.mode.name == "disk" and run.results:
            run.disk_bytes_per_s = disk.read_rate(self.disk_folder, disk.FILE_BYTES)
