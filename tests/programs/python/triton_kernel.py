"""A kernel that Triton compiles and launches through the driver."""

import torch
import triton
import triton.language as tl

from tensors import DEVICE, report
from words import BLOCKS, THREADS, first_words, pairs


@triton.jit
def mix(to, source, block: tl.constexpr):
    index = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(to + index, tl.load(to + index) * 5 + tl.load(source + index))


arrays = [torch.from_numpy(words).to(DEVICE) for words in first_words()]
for to, source in pairs():
    mix[(BLOCKS,)](arrays[to], arrays[source], block=THREADS)
report(arrays)
