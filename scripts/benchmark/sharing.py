"""What programs that share one GPU should reach, beside what they did."""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from .catalog import GIB, WORKLOAD_FOLDER
from .event_log import Event, read_events
from .targets import Target
from .tenants import ScenarioError, Stage, Tenant

WARM_STEPS = 3
ROUNDS = 5
MEMORY_SAMPLES = 5
STEPS_IN_A_TURN = 20
ALTERNATING_STEPS = 5
MOST_STEPS_ALONE = 40  # all but the first take the same time
INBOUND = ("fetch", "prefetch")


@dataclass(frozen=True)
class Sizes:
    server: Sequence[str] = (str(WORKLOAD_FOLDER / "llm.py"), "decode")
    trainer: Sequence[str] = (str(WORKLOAD_FOLDER / "train.py"),)
    modules: Sequence[str] = ("torch", "transformers")
    card_for_servers: int = 20 * GIB
    card_for_trainers: int = 40 * GIB
    budgets: Sequence[int] = (8 * GIB, 12 * GIB, 4 * GIB)
    server_steps: int = 200
    trainer_steps: int = 300
    settling_s: float = 8
    longest_weighing_s: float = 120

    def free_bytes_needed(self, scenario: str) -> int:
        """A pair of servers that fit take about as much as the trainers' card."""
        has_pair = scenario.endswith(("trainers", "pair", "alone"))
        return (self.card_for_trainers if has_pair else self.card_for_servers) * 21 // 20


FULL_SIZES = Sizes()


def median_step_s(steps: Sequence[Event]) -> float:
    return float(statistics.median(step["seconds"] for step in steps[len(steps) // 2 :]))


def run_together(tenants: Sequence[Tenant], steps: int) -> float:
    """Returns the seconds until the last has made so many more."""
    started = time.monotonic()
    goals = [len(tenant.steps) + steps for tenant in tenants]
    for tenant in tenants:
        tenant.ask(steps)
    for tenant, goal in zip(tenants, goals, strict=True):
        tenant.await_steps(goal)
    return time.monotonic() - started


def check_digests(tenants: Sequence[Tenant], bare: Sequence[Event]) -> None:
    for tenant in tenants:
        for number, (own, right) in enumerate(zip(tenant.steps, bare, strict=False), start=1):
            if own["digest"] != right["digest"]:
                raise ScenarioError(f"{tenant.log.stem}: step {number} differs from the bare run's")


def bytes_on_host(events: list[Event], until: float) -> int:
    pages = {
        event["address"]: event["bytes"] if event["event"] in ("evict", "on_host") else 0
        for event in events
        if event["event"] in ("evict", "on_host", *INBOUND) and event["t"] < until
    }
    return sum(pages.values())


def missing_bytes(events: list[Event], step: Event) -> int:
    """The pages that came back during a step, each counted once.

    If none did, those on the host at its start: a short step may read them in place and end before
    the others have given way.
    """
    end = step["end"] + time.time() - time.monotonic() - events[0]["unix_time"]
    start = end - step["seconds"]
    pages = {
        event["address"]: event["copied_bytes"]
        for event in events
        if event["event"] in INBOUND and start <= event["t"] <= end
    }
    return sum(pages.values()) or bytes_on_host(events, start)


def wake_seconds_per_byte(
    events: list[Event], steps: Sequence[Event], resident_s: float
) -> list[float]:
    """For each step that missed something. The others were no wakes."""
    return [
        (step["seconds"] - resident_s) / missing
        for step in steps
        if (missing := missing_bytes(events, step))
    ]


def cycle_starts(light: Sequence[Event], heavy: Sequence[Event], since: float) -> list[float]:
    """When the light one began a turn: a run of steps in which the other made none."""
    ends = sorted((step["end"], run is light) for run in (light, heavy) for step in run)
    streaks = [list(streak) for is_light, streak in groupby(ends, itemgetter(1)) if is_light]
    starts = [streak[0][0] for streak in streaks if len(streak) >= STEPS_IN_A_TURN]
    return [start for start in starts if start >= since]


def share_of_steps(light: Sequence[Event], heavy: Sequence[Event], since: float) -> float:
    """Over whole cycles of turns, if there were any."""
    starts = cycle_starts(light, heavy, since)
    first, last = (starts[0], starts[-1]) if len(starts) > 1 else (since, float("inf"))
    own, other = (sum(first <= step["end"] < last for step in run) for run in (light, heavy))
    return own / max(own + other, 1)


@dataclass
class Scenarios:
    stage: Stage
    sizes: Sizes
    link_bytes_per_s: float

    @cached_property
    def bare_server(self) -> list[Event]:
        with self.stage.run("server-bare", self.sizes.server, None) as alone:
            run_together(alone, self.sizes.server_steps)
        return alone[0].steps

    def servers(self) -> Iterator[Target]:
        resident_s = median_step_s(self.bare_server)
        with (
            self.stage.card_of(self.sizes.card_for_servers),
            self.stage.run("server", self.sizes.server, {}, {}, {}) as servers,
        ):
            for server in servers * ROUNDS:
                run_together([server], 1)
        check_digests(servers, self.bare_server)
        costs = [
            cost * self.link_bytes_per_s
            for server in servers
            for cost in wake_seconds_per_byte(read_events(server.log), server.steps[1:], resident_s)
        ]
        if not costs:
            raise ScenarioError("no request missed a page, so the card was not contended")
        yield Target(
            "three servers: median wake over the link's time", statistics.median(costs), 1.3
        )
        yield Target("three servers: slowest wake over the link's time", max(costs), 1.3)

    def trainers(self) -> Iterator[Target]:
        with self.stage.run("trainer-bare", self.sizes.trainer, None) as alone:
            steps = min(self.sizes.trainer_steps, MOST_STEPS_ALONE)
            alone_s = run_together(alone, steps)
        alone_s += (self.sizes.trainer_steps - steps) * median_step_s(alone[0].steps)
        with (
            self.stage.card_of(self.sizes.card_for_trainers),
            self.stage.run("trainer", self.sizes.trainer, {}, {}) as jobs,
        ):
            together_s = run_together(jobs, self.sizes.trainer_steps)
        check_digests(jobs, [*alone[0].steps, *jobs[0].steps[steps:]])
        yield Target("two trainers: time over their times alone", together_s / (2 * alone_s), 1.15)

    def _weigh(self, turns: str, measure: Callable[[list[Tenant]], float]) -> float:
        bare = self.bare_server
        settings = [{"SPILLWAY_WEIGHT": weight, "SPILLWAY_TURNS": turns} for weight in "13"]
        with (
            self.stage.card_of(self.sizes.card_for_servers),
            self.stage.run(f"weights-{turns}", self.sizes.server, *settings) as pair,
        ):
            for tenant in pair * 2:  # so that each has its host frames
                run_together([tenant], WARM_STEPS)
            for tenant in pair:
                tenant.ask("on")
            time.sleep(self.sizes.settling_s)
            share = measure(pair)
        check_digests(pair, bare)
        return abs(100 * share - 25)

    def _share_of_memory(self, pair: list[Tenant]) -> float:
        shares = []
        for _ in range(MEMORY_SAMPLES):
            light, heavy = self.stage.resident_bytes(pair)
            shares.append(light / max(light + heavy, 1))
            time.sleep(self.sizes.settling_s / 16)
        return statistics.mean(shares)

    def _share_of_time(self, pair: list[Tenant]) -> float:
        since = time.monotonic()
        light, heavy = pair
        deadline = since + self.sizes.longest_weighing_s
        while not cycle_starts(light.steps, heavy.steps, since)[1:] and time.monotonic() < deadline:
            time.sleep(self.sizes.settling_s / 32)
        return share_of_steps(light.steps, heavy.steps, since)

    def weights(self) -> Iterator[Target]:
        subject = "weights 1 and 3: points between 25% and the share of"
        yield Target(f"{subject} memory", self._weigh("never", self._share_of_memory), 5)
        yield Target(f"{subject} time", self._weigh("auto", self._share_of_time), 5)

    def budget(self) -> Iterator[Target]:
        bare = self.bare_server
        changes = []
        with self.stage.run("budget", self.sizes.server, {}) as [tenant]:
            run_together([tenant], WARM_STEPS)
            tenant.ask("on")
            for budget in self.sizes.budgets:
                time.sleep(self.sizes.settling_s / 8)
                changes.append((time.time(), budget))
                self.stage.spillway("set", str(tenant.process.pid), "--vram", str(budget))
            time.sleep(self.sizes.settling_s / 8)
        check_digests([tenant], bare)
        events = read_events(tenant.log)
        for asked, budget in changes:
            seconds = seconds_until_resident(events, asked, budget)
            yield Target(f"budget of {budget / GIB:.3g} GiB: seconds until met", seconds, 2)

    def pair(self) -> Iterator[Target]:
        bare = self.bare_server
        seconds = []
        for name, settings in (("pair-bare", None), ("pair", dict[str, str]())):
            with self.stage.run(name, self.sizes.server, settings, settings) as pair:
                run_together(pair, WARM_STEPS)
                seconds.append(run_together(pair, self.sizes.server_steps))
            check_digests(pair, bare)
        yield Target("two that fit: time over the bare pair's", seconds[1] / seconds[0], 1.02)

    def alone(self) -> Iterator[Target]:
        with self.stage.run("alone", self.sizes.server, None, {}) as pair:
            # Python sets the pace of these steps, and it differs between cores and over time.
            core = max(os.sched_getaffinity(0))
            for tenant in pair:
                run_together([tenant], WARM_STEPS)
                os.sched_setaffinity(tenant.process.pid, {core})
            for tenant in pair * (self.sizes.server_steps // ALTERNATING_STEPS):
                run_together([tenant], ALTERNATING_STEPS)
        bare, preloaded = pair
        check_digests([preloaded], bare.steps)
        ratio = median_step_s(preloaded.steps) / median_step_s(bare.steps)
        yield Target("one that fits: a step over the bare one's", ratio, 1.01)


def seconds_until_resident(events: list[Event], asked: float, budget: int) -> float:
    """Until the pages on the GPU are within 5% of the budget."""
    since = asked - events[0]["unix_time"]
    signs = {"fetch": 1, "prefetch": 1, "evict": -1, "on_host": -1, "alloc": 1, "free": -1}
    resident = 0
    for event in events:
        resident += signs.get(event["event"], 0) * event.get("bytes", 0)
        if event["t"] >= since and abs(resident - budget) <= 0.05 * budget:
            return float(event["t"] - since)
    raise ScenarioError(f"a budget of {budget} bytes was never met")


NAME = "sharing"
SCENARIOS: dict[str, Callable[[Scenarios], Iterator[Target]]] = {
    f"{NAME}-{scenario.__name__}": scenario
    for scenario in (
        Scenarios.servers,
        Scenarios.trainers,
        Scenarios.weights,
        Scenarios.budget,
        Scenarios.pair,
        Scenarios.alone,
    )
}


@dataclass
class Outcome:
    targets: list[Target] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def measure(scenarios: Scenarios, name: str, outcome: Outcome) -> None:
    try:
        outcome.targets += SCENARIOS[name](scenarios)
    except ScenarioError as error:
        outcome.failures.append(f"{name}: {error}")
