"""Training fed by workers that are forked for each epoch, while pages are moving."""

import torch

from tensors import DEVICE, WIDTH, Layers, report, stir, train_step

model = Layers(12)
loader = torch.utils.data.DataLoader(
    torch.randn(128, WIDTH),
    batch_size=64,
    num_workers=2,
    multiprocessing_context="fork",
    pin_memory=True,
)
losses = []
for _ in range(2):
    stir(model.parameters())
    losses += [train_step(model, rows.to(DEVICE, non_blocking=True)) for rows in loader]
report([*losses, *model.parameters()])
