"""Fills the card, and only then makes its first cuBLAS, cuDNN and cuFFT calls."""

import os
import subprocess
import sys
from pathlib import Path

import torch

from tensors import WIDTH, matrices, noise, report, stir

rows = noise(64, WIDTH)
if "LD_PRELOAD" in os.environ:
    neighbour = subprocess.Popen(
        [sys.executable, Path(__file__).with_name("neighbour.py"), "512"],
        env={**os.environ, "LD_PRELOAD": ""},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    assert neighbour.stdout.readline()

torch.backends.cudnn.deterministic = True
weights = matrices(64)
product = rows @ weights[0]
stir(weights)
features = torch.nn.functional.conv2d(weights[1].view(16, 64, 64, 64), noise(8, 64, 3, 3))
stir(weights)
report([product, features, torch.view_as_real(torch.fft.rfft(weights[2])), weights[-1]])
