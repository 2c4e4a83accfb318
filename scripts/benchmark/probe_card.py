"""Describes the GPU and measures its link, as one JSON line. Runs in a process of its own."""

import json
import time

import torch

COPY_BYTES = 2**29


def copy_rate() -> float:
    """Pinned host-to-device bytes a second. An idle link runs slower, so warm it up first."""
    source = torch.empty(COPY_BYTES, dtype=torch.uint8, pin_memory=True)
    target = torch.empty(COPY_BYTES, dtype=torch.uint8, device="cuda")

    def timed_copy() -> float:
        start = time.perf_counter()
        target.copy_(source, non_blocking=True)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    warm_until = time.perf_counter() + 0.5
    while time.perf_counter() < warm_until:
        timed_copy()
    return COPY_BYTES / min(timed_copy() for _ in range(10))


if __name__ == "__main__":
    properties = torch.cuda.get_device_properties(0)
    card = {
        "name": properties.name,
        "uuid": str(getattr(properties, "uuid", "")),
        "free_bytes": torch.cuda.mem_get_info()[0],
        "link_bytes_per_s": copy_rate(),
    }
    print(json.dumps(card))
