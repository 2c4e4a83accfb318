"""Training with batches that change size, so that the allocator grows, shrinks and reuses."""

import sys

import torch

from tensors import WIDTH, Layers, noise, report, train_step


def allocator_in_use():
    backend = torch.cuda.get_allocator_backend()
    if backend == "native" and any(s["is_expandable"] for s in torch.cuda.memory_snapshot()):
        return "expandable"
    return backend


model = Layers(12)
assert allocator_in_use() == sys.argv[1], f"the allocator is {allocator_in_use()}"
losses = []
for step, batch in enumerate((64, 256, 32)):
    losses.append(train_step(model, noise(batch, WIDTH)))
    if step == 1:
        torch.cuda.empty_cache()
report([*losses, *model.parameters()])
