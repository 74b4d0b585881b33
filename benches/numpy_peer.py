"""Time NumPy on request, so that it can take turns with the Rust contenders.

Each line of input is a JSON list of a verb and a path, and each line of output is the seconds that it took.
"""

import json
import os
import pickle
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import seconds


def load_npz(path: Path) -> object:
    with np.load(path) as archive:
        return dict(archive)


def load_each(folder: Path) -> object:
    return sum(len(np.load(file)) for file in sorted(folder.iterdir()))


def load_pickle(path: Path) -> object:
    with path.open("rb") as file:
        return pickle.load(file)


def save_pickle(content: object, protocol: int, path: Path) -> None:
    with path.open("wb") as file:
        pickle.dump(content, file, protocol)
        os.fsync(file.fileno())


def main() -> None:
    held: dict[str, Any] = {}

    def hold(path: Path) -> None:
        held["content"] = load_npz(path) if path.suffix == ".npz" else np.load(path)

    verbs: dict[str, Callable[[Path], object]] = {
        "hold": hold,
        "save": lambda path: np.save(path, held["content"]),
        "savez": lambda path: np.savez(path, **held["content"]),
        "savez_compressed": lambda path: np.savez_compressed(path, **held["content"]),
        "load": np.load,
        "load_c_order": lambda path: np.ascontiguousarray(np.load(path)),
        "load_npz": load_npz,
        "load_each": load_each,
        "load_pickle": load_pickle,
        "pickle": lambda path: save_pickle(held["content"], int(path.stem), path),
    }
    for line in sys.stdin:
        verb, path = json.loads(line)
        print(seconds(partial(verbs[verb], Path(path))), flush=True)


if __name__ == "__main__":
    main()
