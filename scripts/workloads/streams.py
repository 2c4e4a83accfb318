"""Four threads, each with a stream and a 3 GiB model of its own. Every thread repeats itself, but
their launches interleave differently each time."""

import argparse
from concurrent.futures import ThreadPoolExecutor

import torch

from harness import await_gpu, measure

THREADS, PASSES = 4, 3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--layers", type=int, default=24)
parser.add_argument("--width", type=int, default=8192)
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--device", default="cuda")
args = parser.parse_args()
await_gpu()
torch.manual_seed(0)


def noise(rows: int) -> torch.Tensor:
    return torch.randn(rows, args.width, dtype=torch.bfloat16, device=args.device)


class Client:
    def __init__(self, rows: int) -> None:
        self.weights = [noise(args.width).div_(args.width**0.5) for _ in range(args.layers)]
        self.batch = noise(rows)
        self.stream = torch.Stream(args.device)

    def serve(self) -> bytes:
        answers = []
        with self.stream:
            for _ in range(PASSES):
                x = self.batch
                for weight in self.weights:
                    x = torch.tanh(x @ weight)
                answers.append(x[::97].float().cpu().numpy().tobytes())
        return b"".join(answers)


clients = [Client(1024 * (number + 1)) for number in range(THREADS)]
torch.get_device_module(args.device).synchronize()
with ThreadPoolExecutor(THREADS) as pool:
    measure("streams", lambda: b"".join(pool.map(Client.serve, clients)), args.steps)
