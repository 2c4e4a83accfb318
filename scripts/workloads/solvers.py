"""Batched Cholesky and LU solves, over 32 batches of small systems (8 GiB). The solvers are given
tables of pointers, so nothing can move while they run."""

import argparse

import torch

from harness import await_gpu, measure

BATCHES, ORDER, RIGHT_SIDES = 32, 64, 4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--systems", type=int, default=16384)
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--device", default="cuda")
args = parser.parse_args()
await_gpu()
torch.manual_seed(0)


def positive_definite() -> torch.Tensor:
    factor = torch.randn(args.systems, ORDER, ORDER, device=args.device)
    return factor @ factor.mT + ORDER * torch.eye(ORDER, device=args.device)


batches = [positive_definite() for _ in range(BATCHES)]
sides = torch.randn(args.systems, ORDER, RIGHT_SIDES, device=args.device)


def solve(index: int, matrices: torch.Tensor) -> torch.Tensor:
    if index % 2:
        return torch.linalg.solve(matrices, sides)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(matrices), sides, upper=False)


def step() -> bytes:
    sums = [solve(index, matrices).sum() for index, matrices in enumerate(batches)]
    return bytes(torch.stack(sums).cpu().numpy().tobytes())


measure("solvers", step, args.steps)
