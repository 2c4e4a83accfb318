"""Layers whose weights are over twice the budget, and over the size that JAX is told.

The numbers are small integers, so every algorithm that XLA's autotuner may pick is exact.
"""

import jax
import numpy as np

from reporting import print_digest

WIDTH, LAYERS = 2048, 26


@jax.jit
def layer(rows, weight):
    return (rows @ weight) % 5 - 2, -weight


def small_integers(*shape):
    return jax.device_put(random.integers(-2, 3, shape, np.int8).astype(np.float32))


random = np.random.default_rng(0)
weights = [small_integers(WIDTH, WIDTH) for _ in range(LAYERS)]
rows = small_integers(64, WIDTH)
for _ in range(2):
    for index in range(LAYERS):
        rows, weights[index] = layer(rows, weights[index])
        rows.block_until_ready()  # or JAX would run ahead, and hold two copies of every weight
print_digest(np.asarray(array) for array in (rows, *weights))
