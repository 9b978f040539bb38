"""Four vmapped seeds, each logged live to a run of its own."""

import jax
import jax.numpy as jnp

from safelog.adapters.jax import SeedLogger


def train_seed(key, index):
    def update_weight(weight, inputs):
        update_index, key = inputs
        loss, gradient = jax.value_and_grad(lambda w: (w - 3) ** 2)(weight)
        returns = weight + jax.random.normal(key, (8,))
        is_done = jax.random.bernoulli(key, 0.2, (8,))
        logger.log({"loss": loss, "return": returns}, 8 * update_index, index, mask=is_done)
        return weight - 0.05 * gradient, None

    return jax.lax.scan(update_weight, 0.0, (jnp.arange(50), jax.random.split(key, 50)))[0]


seeds = jnp.arange(4)
with SeedLogger("runs/jax", seeds, config={"lr": 0.05}) as logger:
    jax.jit(jax.vmap(train_seed))(jax.vmap(jax.random.key)(seeds), jnp.arange(len(seeds)))
