"""A training step that scans over stacked layers. XLA updates a graph's copy nodes as it goes.

The numbers are small integers, so every algorithm that XLA's autotuner may pick is exact.
"""

import jax
import jax.numpy as jnp
import numpy as np

from reporting import print_digest

WIDTH, LAYERS, ROWS = 2048, 8, 256


@jax.custom_vjp
def wrap(values):
    return values % 3 - 1


wrap.defvjp(lambda values: (wrap(values), None), lambda _, change: (wrap(change),))


def layer(rows, weights):
    return wrap(rows + wrap(rows @ weights["up"]) @ weights["down"]), None


@jax.jit
def train(weights, rows):
    def loss_of(weights):
        return jnp.sum(jax.lax.scan(layer, rows, weights)[0] * rows)

    loss, gradients = jax.value_and_grad(loss_of)(weights)
    return jax.tree.map(lambda old, change: wrap(old - change), weights, gradients), loss


def small_integers(*shape):
    return jax.device_put(random.integers(-1, 2, shape, np.int8).astype(np.float32))


random = np.random.default_rng(0)
weights = {name: small_integers(LAYERS, WIDTH, WIDTH) for name in ("up", "down")}
losses = []
for _ in range(4):
    weights, loss = jax.block_until_ready(train(weights, small_integers(ROWS, WIDTH)))
    losses.append(loss)
print_digest(np.asarray(array) for array in (*losses, *weights.values()))
