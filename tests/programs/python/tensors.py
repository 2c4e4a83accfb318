"""What the PyTorch programs share. Each operation here gives the same bits in every run."""

import torch

from reporting import print_digest

DEVICE = "cuda"
WIDTH = 2048  # a square matrix is 16 MiB, and has an allocation to itself
OVER_TWICE_THE_BUDGET = 20  # in such matrices

torch.manual_seed(0)


def noise(*shape):
    return torch.randn(*shape, device=DEVICE)


def matrices(count=OVER_TWICE_THE_BUDGET):
    return [noise(WIDTH, WIDTH).div_(WIDTH**0.5) for _ in range(count)]


def stir(tensors):
    """Rewrites each in turn, which pushes everything else off the device."""
    with torch.no_grad():
        for tensor in tensors:
            tensor.mul_(-1.01)


class Layers(torch.nn.Module):
    def __init__(self, count=OVER_TWICE_THE_BUDGET):
        super().__init__()
        self.weights = torch.nn.ParameterList(matrices(count))

    def forward(self, rows):
        for weight in self.weights:
            rows = torch.tanh(rows @ weight)
        return rows


def train_step(model, rows):
    """Plain gradient descent, since torch.optim takes seconds to import."""
    loss = model(rows).square().mean()
    loss.backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight.sub_(weight.grad, alpha=0.1)
            weight.grad = None
    return loss.detach()


def on_host(tensors):
    return (tensor.detach().cpu().numpy() for tensor in tensors)


def report(tensors):
    print_digest(on_host(tensors))
