"""Exchange a file with JAX, through jaxns's serialiser: exchange.py PROGRAM PLATFORM

PROGRAM is the built exchange.rs, and PLATFORM is where JAX has to keep its arrays: gpu or cpu.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import jaxns_serialiser
import numpy as np


def main(program: str, platform: str) -> None:
    sent = {
        "weights": jnp.arange(15_000_000, dtype=jnp.float32).reshape(3000, 5000),
        "halves": jax.random.normal(jax.random.key(0), (1000, 7), jnp.bfloat16),
        "mask": jnp.array([True, False, True]),
        "eighths": jnp.array([0.5, -448.0], jnp.float8_e4m3fn),
    }
    with tempfile.TemporaryDirectory() as folder:
        there, back = Path(folder, "there.json"), Path(folder, "back.json")
        jaxns_serialiser.save(sent, there)
        subprocess.run([program, there, back], check=True)
        found = jaxns_serialiser.load(back)

    expected = {**sent, "from_rust": jnp.array([[1, 2], [3, 4]], jnp.int32)}
    if not isinstance(found, dict) or list(found) != list(expected):
        sys.exit("the tree came back with other keys")
    for name, array in found.items():
        if not isinstance(array, jax.Array) or {device.platform for device in array.devices()} != {platform}:
            sys.exit(f"{name} is not a JAX array on the {platform}")
        np.testing.assert_array_equal(array, expected[name], err_msg=name, strict=True)
    print(f"JAX on the {platform} got back its {len(sent)} arrays and one from Rust.")


if __name__ == "__main__":
    main(*sys.argv[1:])
