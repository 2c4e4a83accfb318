"""The rows that a command line asks for, such as blocks-eager:vram=6G:overlap=off."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .card import BenchError
from .catalog import GIB, PYTORCH_ALLOCATORS, Plan, Workload, plan_for_card, with_allocator

Settings = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Request:
    name: str  # of a workload, or of one of its rows
    settings: Settings = ()  # Spillway's, and PyTorch's allocator, by key


def parse_budget(text: str) -> int:
    size = re.fullmatch(r"(\d*\.?\d+) ?([mg])(?:i?b|i)?", text.lower())
    if not size or not float(size[1]):
        raise BenchError(f"vram cannot be {text!r}; it takes a size such as 8G or 512M, or auto")
    return int(float(size[1]) * (GIB if size[2] == "g" else 2**20))


def parse_request(text: str, names: Sequence[str]) -> Request:
    name, *words = text.split(":")
    if name not in names:
        raise BenchError(f"{name!r} is not one of {', '.join(names)}")
    settings = {}
    for word in words:
        key, _, value = word.partition("=")
        if not key or not value:
            raise BenchError(f"{word!r} in {text} is not a setting such as overlap=off")
        settings[key.lower().removeprefix("spillway_")] = value
    if "log" in settings:
        raise BenchError(f"{text} cannot set the log; keep the logs with --logs")
    if settings.get("allocator", "native") not in PYTORCH_ALLOCATORS:
        raise BenchError(f"the allocator in {text} is not one of {', '.join(PYTORCH_ALLOCATORS)}")
    if settings.get("vram", "auto") != "auto":
        parse_budget(settings["vram"])
    return Request(name, tuple(sorted(settings.items())))


def with_settings(plan: Plan, settings: Settings) -> Plan:
    others = dict(settings)
    vram = others.pop("vram", None)
    if vram not in (None, "auto"):
        plan = replace(plan, budget_bytes=parse_budget(vram or ""))
    if allocator := others.get("allocator"):
        plan = replace(plan, workload=with_allocator(plan.workload, allocator))
    return replace(plan, settings=others, has_budget=vram != "auto")


def plans_for(
    requests: Sequence[Request], workloads: Sequence[Workload], free_bytes: int, budget: int | None
) -> list[Plan]:
    """In the order asked for. Rows of one workload with equal settings share their processes."""
    by_name = {name: each for each in workloads for name in each.names}
    groups: dict[tuple[str, Settings], set[str]] = {}
    for request in requests:
        if request.name in by_name:
            key = (by_name[request.name].name, request.settings)
            groups.setdefault(key, set()).add(request.name)
    plans = []
    for (name, settings), asked in groups.items():
        workload = by_name[name]
        phases = tuple(phase for phase in workload.phases if asked & {name, f"{name}-{phase}"})
        plan = plan_for_card(workload, phases, free_bytes)
        plan = replace(plan, budget_bytes=budget or plan.budget_bytes)
        plans.append(with_settings(plan, settings))
    return plans
