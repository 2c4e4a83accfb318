"""A raw kernel and generated ones, on memory from CuPy's own pool or from a stream-ordered one."""

import sys

import cupy

from reporting import print_digest
from words import ARRAYS, BLOCKS, THREADS, first_words, pairs

SOURCE = """
extern "C" __global__ void mix(unsigned* to, const unsigned* source) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  to[index] = to[index] * 5 + source[index];
}
"""

pool = cupy.cuda.MemoryAsyncPool() if sys.argv[1] == "async" else cupy.get_default_memory_pool()
cupy.cuda.set_allocator(pool.malloc)
mix = cupy.RawKernel(SOURCE, "mix")
stream = cupy.cuda.Stream(non_blocking=True)
stream.use()
arrays = [cupy.asarray(words) for words in first_words()]
for turn, (to, source) in enumerate(pairs()):
    mix((BLOCKS,), (THREADS,), (arrays[to], arrays[source]))
    # A new array, while the old one is freed with work on it still in flight.
    arrays[source] = arrays[source] ^ arrays[to]
    if turn == ARRAYS:
        pool.free_all_blocks()
print_digest(array.get() for array in arrays)
assert pool.used_bytes() >= sum(array.nbytes for array in arrays), pool.used_bytes()
arrays.clear()
stream.synchronize()
assert pool.used_bytes() == 0, pool.used_bytes()
