"""An equinox run that you can kill at any moment, and that ends with the same bits when you start it again.

python equinox_loop.py FOLDER
"""

import signal
import sys
from typing import Any

import equinox as eqx
import jax
import optax
import treepack

STEPS = 60
optimizer = optax.adamw(optax.cosine_decay_schedule(0.01, STEPS))
model = eqx.nn.MLP(8, "scalar", width_size=128, depth=2, key=jax.random.key(0))
state = {
    "model": model,
    "optimizer": optimizer.init(eqx.filter(model, eqx.is_array)),
    "key": jax.random.key(1),
}


def train_step(state: Any) -> Any:
    model, (key, batch_key) = state["model"], jax.random.split(state["key"])
    inputs = jax.random.normal(batch_key, (16, 8))
    loss, grads = eqx.filter_value_and_grad(
        lambda model: ((jax.vmap(model)(inputs) - inputs.sum(1)) ** 2).mean()
    )(model)
    updates, moments = optimizer.update(grads, state["optimizer"], eqx.filter(model, eqx.is_array))
    return {"model": eqx.apply_updates(model, updates), "optimizer": moments, "key": key}, loss


compiled = eqx.filter_jit(train_step)
with treepack.CheckpointManager(sys.argv[1], keep_last=2, every_steps=4, on_signal=signal.SIGTERM) as manager:
    restored = manager.restore(like=state)
    first, state = (restored.step + 1, restored.tree) if restored else (0, state)
    for step in range(first, STEPS + 1):
        state, loss = compiled(state)
        manager.maybe_save(step, state, metrics={"loss": loss})
        print(f"step {step}: loss {loss:.4f}", flush=True)
