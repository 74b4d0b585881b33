"""jaxns 2.6.9's own serialiser. The package is installed without its dependencies, so it is not imported."""

import importlib.metadata
import importlib.util
import json
from pathlib import Path
from types import ModuleType


def _load_module() -> ModuleType:
    distribution = importlib.metadata.distribution("jaxns")
    if distribution.version != "2.6.9":
        raise ImportError(f"expected jaxns 2.6.9, found {distribution.version}")
    file = str(distribution.locate_file("jaxns/internals/namedtuple_utils.py"))
    spec = importlib.util.spec_from_file_location("namedtuple_utils", file)
    if spec is None or spec.loader is None:
        raise ImportError(f"cannot load {file}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_module = _load_module()


def save(tree: object, file: Path) -> None:
    """What `jaxns.save_pytree` does, for any root."""
    with file.open("w", encoding="utf-8") as stream:
        json.dump(_module.serialise_namedtuple(tree), stream, indent=2)


def load(file: Path) -> object:
    """What `jaxns.load_pytree` does in a UTF-8 locale."""
    with file.open(encoding="utf-8") as stream:
        return _module.deserialise_namedtuple(json.load(stream))
