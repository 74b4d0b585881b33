"""What `allow_pickle=True` allows."""

import collections
import dataclasses
import io
import pickle
import pkgutil
import sys
from typing import Any

from . import _frameworks
from ._errors import Refusal

# The `dataclasses` module compares these by identity, and a class that is pickled whole is full of them.
_SENTINELS = ("MISSING", "KW_ONLY", "_HAS_DEFAULT_FACTORY", "_FIELD", "_FIELD_CLASSVAR", "_FIELD_INITVAR")


def dumps(value: Any) -> bytes:
    try:
        import cloudpickle
    except ModuleNotFoundError as cause:
        raise Refusal("`allow_pickle=True` needs cloudpickle: pip install cloudpickle") from cause
    sentinels = {name: vars(dataclasses)[name] for name in _SENTINELS if name in vars(dataclasses)}

    def by_name(sentinel: Any) -> Any:
        for name, known in sentinels.items():
            if known is sentinel:
                return pkgutil.resolve_name, (f"dataclasses:{name}",)
        return sentinel.__reduce_ex__(pickle.HIGHEST_PROTOCOL)

    # Our own table: cloudpickle's and `copyreg`'s belong to the whole program.
    table = collections.ChainMap(
        dict.fromkeys(map(type, sentinels.values()), by_name), cloudpickle.Pickler.dispatch_table
    )

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        dispatch_table = table

        def reducer_override(self, part: Any) -> Any:
            # JAX's own pickles narrow an array in silence.
            if type(_frameworks.owner(part)).__name__ != "Jax":
                return super().reducer_override(part)
            package = sys.modules["treepack"]
            return package.loads, (package.dumps(part),)

    stream = io.BytesIO()
    try:
        Pickler(stream, protocol=5).dump(value)
    except Exception as cause:
        raise Refusal(f"cannot pickle the {type(value).__qualname__}: {cause}") from cause
    return stream.getvalue()


def loads(data: Any, node: object) -> Any:
    try:
        return pickle.loads(data)
    except Exception as cause:
        advice = "; pip install cloudpickle" if getattr(cause, "name", None) == "cloudpickle" else ""
        raise Refusal(f"cannot unpickle: {cause!r}{advice}", node=node) from cause
