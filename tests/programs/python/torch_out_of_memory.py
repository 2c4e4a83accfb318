"""Allocates past SPILLWAY_LIMIT, catches PyTorch's ordinary error, and goes on."""

import os

import torch

from tensors import DEVICE, WIDTH, Layers, noise, report


def is_refused_a_gibibyte():
    hoard = []
    try:
        for _ in range(16):
            hoard.append(torch.ones(2**26, dtype=torch.uint8, device=DEVICE))
    except torch.OutOfMemoryError:
        return True
    return False


with torch.no_grad():
    model = Layers()
    before = model(noise(64, WIDTH))
    refused = is_refused_a_gibibyte()
    assert refused == ("SPILLWAY_LIMIT" in os.environ), f"refused: {refused}"
    # This needs the room that the hoard left in PyTorch's cache, in one larger piece.
    large = noise(5 * WIDTH, WIDTH)
    report([before, model(large[:64]), large])
