"""A run with bfloat16, typed keys, donation and background saves. It prints its first step and its last bits."""

import functools
import hashlib

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import treepack
from flax.training.train_state import TrainState


class State(TrainState):
    key: jax.Array


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Dense(300, param_dtype=jnp.bfloat16)(x))
        return nn.Dense(300, param_dtype=jnp.bfloat16)(nn.Dropout(0.2, deterministic=False)(x))


def start():
    params = Network().init(jax.random.key(0), jnp.ones((1, 300)))
    optimizer = optax.MultiSteps(optax.adamw(optax.cosine_decay_schedule(0.01, 20)), 4)
    return State.create(apply_fn=Network().apply, params=params, tx=optimizer, key=jax.random.key(1))


@functools.partial(jax.jit, donate_argnums=0)
def train(state):
    key, data, dropout = jax.random.split(state.key, 3)
    x = jax.random.normal(data, (8, 300))
    grads = jax.grad(lambda params: jnp.mean((state.apply_fn(params, x, rngs={"dropout": dropout}) - x) ** 2))
    return state.apply_gradients(grads=grads(state.params), key=key)


def main(folder, last):
    with treepack.CheckpointManager(folder, keep_last=2) as manager:
        restored = manager.restore(like=jax.eval_shape(start))
        first, state = (restored.step, restored.tree) if restored else (0, start())
        for step in range(first + 1, last + 1):
            state = train(state)
            if step % 3 == 0:
                manager.save(step, state)
    leaves = jax.tree.leaves(state.replace(key=jax.random.key_data(state.key)))
    print(first, hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in leaves)).hexdigest())
