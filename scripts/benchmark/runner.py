"""Runs one workload in one mode, with all its phases in one process."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal

from . import disk
from .card import last_line
from .catalog import GIB, Mode, Plan
from .device_memory import DevicePeak, MemorySource, PeakSampler
from .event_log import (
    Event,
    Inflow,
    inflow_before,
    parse_object,
    peak_allocated_until,
    read_events,
    summary_of,
)

SAMPLE_PERIOD_S = 0.25
# The share of the budget that accelerate may fill with weights; activations need the rest.
OFFLOAD_WEIGHT_SHARE = 0.75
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
    disk_bytes_per_s: float | None = None


def reason_to_skip(plan: Plan, mode: Mode) -> str | None:
    if mode.is_peer and not plan.workload.has_offload:
        return "accelerate's offload is for inference only"
    if mode.is_tier and mode.name not in plan.workload.tier_modes:
        return ""
    if mode.policy is None and not plan.fits_resident:
        return "it does not fit this card"
    for module in plan.workload.modules + (("accelerate",) if mode.is_peer else ()):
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
        "SPILLWAY_OVERLAP": mode.overlap,
        "SPILLWAY_LOG": str(log),
        "SPILLWAY_LOG_SIZE": "2G",
    }


def collect_results(output: IO[str], results: dict[str, Event]) -> None:
    for line in output:
        if (result := parse_object(line)) and "workload" in result:
            results[result["workload"]] = result | {"unix_time": time.time()}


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
class Runner:
    library: Path
    log_folder: Path
    memory: MemorySource
    steps: int | None
    disk_folder: Path

    def run(self, plan: Plan, mode: Mode, timeout_s: float) -> Run:
        if (reason := reason_to_skip(plan, mode)) is not None:
            return Run(mode, "skipped", reason)
        log = self.log_folder / f"{plan.workload.name}-{mode.name}.jsonl"
        log.unlink(missing_ok=True)
        run = self._watch(plan, mode, log, timeout_s)
        events = read_events(log)
        run.summary = summary_of(events)
        run.peak_allocated = peaks_by_row(plan.rows, run.results, events)
        for row, result in run.results.items() if mode.is_tier else ():
            seconds = STEADY_STEPS * result["step_s"]
            run.inflow[row] = inflow_before(events, result["unix_time"], seconds)
        if mode.name == "disk" and run.results:
            run.disk_bytes_per_s = disk.read_rate(self.disk_folder, disk.FILE_BYTES)
        return run

    def _command(self, plan: Plan, mode: Mode) -> list[str]:
        command = [sys.executable, str(plan.workload.script), *plan.phases, *plan.flags]
        if self.steps and plan.workload.takes_steps:
            command += ["--steps", str(self.steps)]
        if mode.is_peer:
            command += ["--offload", str(plan.budget_bytes / GIB * OFFLOAD_WEIGHT_SHARE)]
        return command

    def _watch(self, plan: Plan, mode: Mode, log: Path, timeout_s: float) -> Run:
        run = Run(mode, "finished")
        sampler = PeakSampler(self.memory)
        errors_path = log.with_suffix(".stderr")
        variables = environment(self.library, mode, plan.budget_bytes, log)
        if mode.name == "disk":
            variables["SPILLWAY_HOST"] = variables["SPILLWAY_VRAM"]
            variables["SPILLWAY_DISK"] = str(self.disk_folder)
        started = time.monotonic()
        with (
            errors_path.open("w") as errors,
            subprocess.Popen(
                self._command(plan, mode),
                env={**variables, **plan.workload.environment},
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                errors="replace",
                start_new_session=True,
            ) as process,
        ):
            reader = threading.Thread(target=collect_results, args=(process.stdout, run.results))
            reader.start()
            try:
                while process.poll() is None and time.monotonic() < started + timeout_s:
                    sampler.sample(process.pid)
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(SAMPLE_PERIOD_S)
                status = process.poll()
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                reader.join()

        run.wall_s = time.monotonic() - started
        run.device_peak = sampler.peak()
        if status is None:
            run.outcome, run.detail = "timed out", f"gave up after {timeout_s:g} s"
        elif status != 0:
            error = last_line(errors_path.read_text(errors="replace"))[:300]
            run.outcome, run.detail = "failed", f"status {status}: {error}"
        elif missing := [row for row in plan.rows if row not in run.results]:
            run.outcome, run.detail = "failed", f"no result for {', '.join(missing)}"
        return run
