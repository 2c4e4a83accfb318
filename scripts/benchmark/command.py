"""The benchmark's command line."""

import argparse
import importlib.util
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import codec, report, scaling, sharing
from .card import BenchError, Card, probe_card
from .catalog import (
    GIB,
    MODES,
    PYTORCH_ALLOCATORS,
    WORKLOADS,
    Mode,
    Plan,
    Workload,
    plan_for_card,
    with_allocator,
)
from .codec import Codec
from .device_memory import Nvml
from .runner import VARIABLES_SET_BY_MODE, Run, Runner
from .scoring import Score, score
from .targets import Target, targets_in
from .tenants import Stage

DEFAULT_LIBRARY = Path(__file__).resolve().parents[2] / "build" / "libspillway.so"


def names_among(allowed: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        for name in names:
            if name not in allowed:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(allowed)}")
        return names

    return parse


def positive(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def count(text: str) -> int:
    positive(text)
    return int(text)


def parse_options(arguments: list[str], workloads: Sequence[Workload]) -> argparse.Namespace:
    names = list(dict.fromkeys(n for w in workloads for n in [w.name, *w.rows(w.phases)]))
    names += [scaling.NAME, codec.NAME, sharing.NAME, *sharing.SCENARIOS]
    modes = [mode.name for mode in MODES]
    parser = argparse.ArgumentParser(
        prog="bench.py",
        description="Times the workloads against their floors, and checks their digests.",
        epilog="Example: bench.py --workloads llm,train --modes resident,fits,learned",
    )
    parser.add_argument("--library", type=Path, default=DEFAULT_LIBRARY, metavar="PATH")
    parser.add_argument(
        "--workloads",
        type=names_among(names),
        default=names,
        metavar="A,B",
        help=f"some of {', '.join(names)} (default: all)",
    )
    parser.add_argument(
        "--modes",
        type=names_among(modes),
        default=[mode.name for mode in MODES if mode.overlap == "allocations"],
        metavar="A,B",
        help=f"some of {', '.join(modes)} (default: all with the default overlap)",
    )
    parser.add_argument(
        "--allocator",
        choices=PYTORCH_ALLOCATORS,
        default="native",
        help="PyTorch's (default: native)",
    )
    parser.add_argument("--budget", type=positive, metavar="GIB", help="for every workload")
    parser.add_argument("--steps", type=count, metavar="N", help="steps in each phase")
    parser.add_argument(
        "--timeout", type=positive, default=300, metavar="S", help="for each run (default: 300)"
    )
    parser.add_argument(
        "--baseline-timeout",
        type=positive,
        metavar="S",
        help="for lru, first-fit and offload (default: as --timeout)",
    )
    parser.add_argument(
        "--disk",
        type=Path,
        default=Path("/var/tmp"),
        metavar="DIR",
        help="for the disk mode (default: /var/tmp)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="rewritten after every run")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="keep each run's log and stderr")
    return parser.parse_args(arguments)


def choose_plans(
    workloads: Sequence[Workload], options: argparse.Namespace, card: Card
) -> list[Plan]:
    plans = []
    for workload in workloads:
        whole = workload.name in options.workloads
        phases = [
            p for p in workload.phases if whole or f"{workload.name}-{p}" in options.workloads
        ]
        if whole or phases:
            configured = with_allocator(workload, options.allocator)
            plans.append(plan_for_card(configured, tuple(phases), card.free_bytes))
    if options.budget:
        return [replace(plan, budget_bytes=int(options.budget * GIB)) for plan in plans]
    return plans


def settings_to_show(options: argparse.Namespace) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith("SPILLWAY_") and name not in VARIABLES_SET_BY_MODE
    }
    return {**inherited, **PYTORCH_ALLOCATORS[options.allocator]}


def show_progress(plan: Plan, run: Run) -> None:
    results = [f"{row} {r['step_s']} s a step, {r['digest']}" for row, r in run.results.items()]
    status = f"{plan.workload.name}, {run.mode.name}: {run.outcome} ({run.wall_s:.0f} s)"
    print("; ".join(filter(None, [status, *results, run.detail])), file=sys.stderr)


@dataclass
class Results:
    options: argparse.Namespace
    card: Card | None = None
    scores: list[Score] = field(default_factory=list)
    scalings: list[scaling.Scaling] = field(default_factory=list)
    codec: Codec | None = None
    shared: sharing.Outcome = field(default_factory=sharing.Outcome)

    def targets(self) -> list[Target]:
        return targets_in(self.scores, self.codec) + self.shared.targets

    def save(self) -> None:
        if self.options.json:
            settings = settings_to_show(self.options)
            text = report.as_json(
                self.card,
                settings,
                self.scores,
                self.scalings,
                self.codec,
                self.targets(),
                self.failures_so_far(),
            )
            self.options.json.write_text(text)

    def failures_so_far(self) -> list[str]:
        return report.failures_in(self.scores, self.scalings, self.codec) + self.shared.failures

    def failures(self) -> list[str]:
        failures = self.failures_so_far()
        ran = any(run.results for score in self.scores for run in score.runs)
        if not (ran or self.scalings or self.codec or self.shared.targets):
            failures.append("no run gave a result")
        return failures


def run_scaling(modes: list[Mode], logs: Path, results: Results) -> None:
    options = results.options
    for mode in modes:
        if mode.name in scaling.MODE_NAMES:
            measured = scaling.measure(options.library.absolute(), mode, logs, options.timeout)
            results.scalings.append(measured)
            results.save()
    if results.scalings:
        print(report.scaling_as_text(results.scalings), end="\n\n", flush=True)


def run_plans(
    plans: list[Plan], modes: list[Mode], card: Card, logs: Path, results: Results
) -> None:
    options = results.options
    runner = Runner(options.library.resolve(), logs, Nvml(card.uuid), options.steps, options.disk)
    for index, plan in enumerate(plans):
        runs = []
        for mode in modes:
            timeout_s = (mode.baseline and options.baseline_timeout) or options.timeout
            runs.append(runner.run(plan, mode, timeout_s))
            show_progress(plan, runs[-1])
            results.scores[index:] = [score(plan, runs, card.link_bytes_per_s)]
            results.save()
    print(report.as_text(card, settings_to_show(options), results.scores, modes), flush=True)


def run_sharing(sizes: sharing.Sizes, card: Card, logs: Path, results: Results) -> None:
    options = results.options
    if options.steps:
        sizes = replace(
            sizes, server_steps=max(options.steps, sharing.ROUNDS), trainer_steps=options.steps
        )
    stage = Stage(options.library.resolve(), logs, options.timeout)
    scenarios = sharing.Scenarios(stage, sizes, card.link_bytes_per_s)
    for name in sharing.SCENARIOS:
        if {name, sharing.NAME}.isdisjoint(options.workloads):
            continue
        if missing := next((m for m in sizes.modules if not importlib.util.find_spec(m)), None):
            print(f"{name}: skipped; {missing} is not installed", file=sys.stderr)
        elif card.free_bytes < sizes.free_bytes_needed(name):
            print(f"{name}: skipped; the card is too small", file=sys.stderr)
        else:
            print(f"{name}: running", file=sys.stderr)
            sharing.measure(scenarios, name, results.shared)
            results.save()


def benchmark(
    options: argparse.Namespace,
    workloads: Sequence[Workload],
    probe: Callable[[], Card],
    sizes: sharing.Sizes,
) -> int:
    modes = [mode for mode in MODES if mode.name in options.modes]
    if "libspillway" in os.environ.get("LD_PRELOAD", ""):
        raise BenchError("run the benchmark without the preload; it adds that itself")
    if any(mode.preloaded for mode in modes) and not options.library.is_file():
        raise BenchError(f"{options.library} does not exist; run make, or give --library")
    if "disk" in options.modes and not options.disk.is_dir():
        raise BenchError(f"{options.disk} is not a folder; give another with --disk")
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)
    if options.json:
        options.json.touch()  # a bad path should fail before any GPU time is spent

    results = Results(options)
    # The probe needs PyTorch, which the small programs do not.
    card = results.card = probe() if set(options.workloads) - {scaling.NAME, codec.NAME} else None
    with tempfile.TemporaryDirectory(prefix="spillway-bench-") as scratch:
        logs = (options.logs or Path(scratch)).resolve()
        if scaling.NAME in options.workloads:
            run_scaling(modes, logs, results)
        if codec.NAME in options.workloads:
            results.codec = codec.measure(options.library.absolute(), options.timeout)
            results.save()
            if results.codec.rates:
                print(report.codec_as_text(results.codec), end="\n\n", flush=True)
        if card and (plans := choose_plans(workloads, options, card)):
            run_plans(plans, modes, card, logs, results)
        if card:
            run_sharing(sizes, card, logs, results)
    if targets := results.targets():
        print("\n" + report.targets_as_text(targets), flush=True)
    failures = results.failures()
    for failure in failures:
        print(f"FAILED: {failure}", file=sys.stderr)
    return 1 if failures else 0


def main(
    arguments: list[str],
    workloads: Sequence[Workload] = WORKLOADS,
    probe: Callable[[], Card] = probe_card,
    sizes: sharing.Sizes = sharing.FULL_SIZES,
) -> int:
    # Unwind as for Ctrl-C, so that no workload is left holding the GPU.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return benchmark(parse_options(arguments, workloads), workloads, probe, sizes)
    except (BenchError, OSError) as error:
        print(f"bench.py: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
