"""What the benchmark needs from a run's event log."""

import json
from pathlib import Path
from typing import Any

Event = dict[str, Any]


def parse_object(line: str) -> Event | None:
    try:
        value = json.loads(line)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def read_events(path: Path) -> list[Event]:
    if not path.exists():
        return []
    with path.open(errors="replace") as lines:
        return [event for line in lines if (event := parse_object(line))]


def summary_of(events: list[Event]) -> Event:
    return events[-1] if events and events[-1]["event"] == "summary" else {}


def moved_bytes(summary: Event) -> int:
    return sum(summary.get(f"{move}_bytes", 0) for move in ("evicted", "fetched", "prefetched"))


def peak_allocated_until(events: list[Event], unix_time: float) -> int | None:
    """The most that was allocated up to a moment, or None if the log has a gap before it."""
    if not events or events[0].get("part") != 0:
        return None
    until = unix_time - events[0]["unix_time"]
    allocated = peak = 0
    for event in events:
        if event["t"] > until:
            break
        if event["event"] == "dropped":
            return None
        if event["event"] in ("alloc", "free"):
            allocated += event["bytes"] if event["event"] == "alloc" else -event["bytes"]
            peak = max(peak, allocated)
    return peak
