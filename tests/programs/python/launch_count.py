"""Prints how many kernels CUPTI saw in the whole life of a program that uses several libraries.

It launches no graph, which would be one launch to the gate and many kernels to CUPTI.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

from tensors import WIDTH, Layers, noise, report, train_step

# The profiler drops kernels that the GPU's clock puts outside its window.
MARGIN_S = 0.25


def work():
    model = Layers(12)
    loss = train_step(model, noise(64, WIDTH))
    features = torch.nn.functional.conv2d(noise(4, 16, 32, 32), noise(16, 16, 3, 3))
    spectrum = torch.fft.rfft(noise(64, 1024))
    ordered = noise(2**16).sort().values
    return [loss, features, spectrum, ordered, *model.parameters()]


def kernel_names(profile):
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profile.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text(errors="replace"), strict=False)["traceEvents"]
    return [event["name"] for event in events if event.get("cat") == "kernel"]


torch.backends.cudnn.deterministic = True
torch.cuda.synchronize()  # makes the context, and launches nothing
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    time.sleep(MARGIN_S)
    results = work()
    torch.cuda.synchronize()
    time.sleep(MARGIN_S)

kernels = Counter(name for name in kernel_names(profile) if not name.startswith("spillway_"))
assert kernels, "CUPTI saw no kernel"
for name, count in kernels.most_common():
    print(count, name[:100], file=sys.stderr)
print("launches", kernels.total())
report(results)
