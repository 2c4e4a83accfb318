"""SGD training of a residual convolutional network. The weights are small: what does not fit is the
activations, which the backward pass reads in the reverse of the order in which they were made."""

import argparse

import torch
from torch import nn

from harness import await_gpu, measure

CLASSES, WIDTHS = 1000, (128, 256, 512, 1024)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--batch", type=int, default=192)
parser.add_argument("--steps", type=int, default=8)
parser.add_argument("--device", default="cuda")
args = parser.parse_args()
await_gpu()
torch.manual_seed(0)
torch.backends.cudnn.deterministic = True


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)
    )


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(convolution(width, width), convolution(width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.body(x)


with torch.device(args.device):
    layers = [convolution(3, 64, 2)]
    for before, width in zip((64, *WIDTHS), WIDTHS, strict=False):
        layers += [convolution(before, width, 2), *(Residual(width) for _ in range(3))]
    model = nn.Sequential(*layers, nn.AvgPool2d(7), nn.Flatten(), nn.Linear(WIDTHS[-1], CLASSES))
    images, labels = torch.randn(args.batch, 3, 224, 224), torch.randint(CLASSES, (args.batch,))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)


def step() -> bytes:
    loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return bytes(loss.detach().cpu().numpy().tobytes())


measure("convnet", step, args.steps)
