"""Epochs of a 540-million-parameter network: 4 batches of training with a multi-tensor Adam, then 6
of evaluation with a moving average of the weights. Each phase leaves idle what the other needs."""

import argparse
import copy

import torch
from torch import nn

from harness import await_gpu, measure

TRAINING_BATCHES, EVALUATION_BATCHES, ROWS_PER_WIDTH = 4, 6, 2

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--layers", type=int, default=32)
parser.add_argument("--width", type=int, default=4096)
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--device", default="cuda")
args = parser.parse_args()
await_gpu()
torch.manual_seed(0)
torch.set_float32_matmul_precision("high")

with torch.device(args.device):
    model = nn.Sequential(
        *(nn.Sequential(nn.Linear(args.width, args.width), nn.Tanh()) for _ in range(args.layers))
    )
    training = torch.randn(TRAINING_BATCHES, ROWS_PER_WIDTH * args.width, args.width)
    held_out = torch.randn(EVALUATION_BATCHES, ROWS_PER_WIDTH * args.width, args.width)
average = copy.deepcopy(model)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, foreach=True)


def epoch() -> bytes:
    for batch in training:
        nn.functional.mse_loss(model(batch), batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        torch._foreach_lerp_(list(average.parameters()), list(model.parameters()), 0.1)
        losses = [nn.functional.mse_loss(average(batch), batch) for batch in held_out]
    return bytes(torch.stack(losses).cpu().numpy().tobytes())


measure("epochs", epoch, args.steps)
