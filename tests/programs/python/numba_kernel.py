"""A kernel that Numba compiles and launches through the driver."""

import numpy as np
from numba import cuda

from reporting import print_digest
from words import BLOCKS, THREADS, first_words, pairs

# numba-cuda 0.30 needs this name to compile anything, and NumPy 2.5 has dropped it.
np.row_stack = np.vstack


@cuda.jit
def mix(to, source):
    index = cuda.grid(1)
    to[index] = to[index] * 5 + source[index]


arrays = [cuda.to_device(words) for words in first_words()]
for to, source in pairs():
    mix[BLOCKS, THREADS](arrays[to], arrays[source])
print_digest(array.copy_to_host() for array in arrays)
