"""A flax nnx run that you can kill at any moment, and that ends with the same bits when you start it again.

python nnx_loop.py FOLDER
"""

import signal
import sys
from typing import Any

import jax
import optax
import treepack
from flax import nnx

STEPS = 60
rngs = nnx.Rngs(0)
model = nnx.Sequential(
    nnx.Linear(8, 256, rngs=rngs),
    nnx.BatchNorm(256, rngs=rngs),
    nnx.Dropout(0.1, rngs=rngs),
    nnx.Linear(256, 1, rngs=rngs),
)
optimizer = nnx.Optimizer(model, optax.adamw(optax.cosine_decay_schedule(0.01, STEPS)), wrt=nnx.Param)
graph, state = nnx.split((model, optimizer, rngs))


def train_step(state: Any) -> Any:
    model, optimizer, rngs = nnx.merge(graph, state)
    inputs = jax.random.normal(rngs(), (16, 8))
    loss, grads = nnx.value_and_grad(lambda model: ((model(inputs)[:, 0] - inputs.sum(1)) ** 2).mean())(model)
    optimizer.update(model, grads)
    return nnx.state((model, optimizer, rngs)), loss


compiled = jax.jit(train_step, donate_argnums=0)
with treepack.CheckpointManager(sys.argv[1], keep_last=2, every_steps=4, on_signal=signal.SIGTERM) as manager:
    restored = manager.restore(like=state)
    first, state = (restored.step + 1, restored.tree) if restored else (0, state)
    for step in range(first, STEPS + 1):
        state, loss = compiled(state)
        manager.maybe_save(step, state, metrics={"loss": loss})
        print(f"step {step}: loss {loss:.4f}", flush=True)
