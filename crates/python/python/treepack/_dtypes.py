"""Between NumPy's dtypes and the format's spellings."""

import functools
import json
import re
from typing import Any

import numpy as np

from ._engine import DType
from ._errors import Unsupported

AnyDType = np.dtype[Any]


def to_engine(dtype: AnyDType) -> DType:
    # Dtypes that differ only in their metadata are equal, so the cache cannot tell them apart.
    if dtype.metadata:
        raise Unsupported("a file has no place for the dtype's metadata")
    return _cached(dtype)


@functools.lru_cache(maxsize=1024)
def _cached(dtype: AnyDType) -> DType:
    if dtype.hasobject:
        raise Unsupported(f"the dtype {dtype} has objects in it")
    described = _describe(dtype)
    converted = DType(described if isinstance(described, str) else json.dumps(described, ensure_ascii=False))
    if (back := from_engine(str(converted))) is None or back != dtype:
        raise Unsupported(f"a file cannot hold the dtype {dtype!r}")
    return converted


def _describe(dtype: AnyDType) -> Any:
    if dtype.subdtype is not None:
        return {"base": _describe(dtype.subdtype[0]), "shape": dtype.subdtype[1]}
    if dtype.names is None or dtype.fields is None:
        return str(dtype)
    fields: list[Any] = [dtype.fields[name] for name in dtype.names]
    titles = [field[2] if len(field) > 2 else None for field in fields]
    if not all(title is None or isinstance(title, str) for title in titles):
        raise Unsupported("a field's title is not a string")
    formats, offsets = [_describe(field[0]) for field in fields], [field[1] for field in fields]
    return {
        "names": dtype.names,
        "formats": formats,
        "offsets": offsets,
        "itemsize": dtype.itemsize,
        "titles": titles,
    }


@functools.lru_cache(maxsize=1024)
def from_engine(spelling: str) -> AnyDType | None:
    """`None` if this NumPy and this ml_dtypes do not have it."""
    try:
        dtype = _build(json.loads(spelling) if spelling.startswith("{") else spelling)
    except (TypeError, ValueError):
        return None
    return None if dtype.hasobject else dtype


def _build(described: Any) -> AnyDType:
    if isinstance(described, dict):
        if "base" in described:
            return np.dtype((_build(described["base"]), tuple(described["shape"])))
        columns: Any = {**described, "formats": [_build(format) for format in described["formats"]]}
        built: AnyDType = np.dtype(columns)
        return built
    if subarray := re.fullmatch(r"\(([\d,]*)\)(.+)", described):
        return _build({"base": subarray[2], "shape": [int(n) for n in subarray[1].split(",") if n]})
    if described in np.sctypeDict or not described.isidentifier():
        plain: AnyDType = np.dtype(described)
        return plain
    # Only now, since it can take seconds to import.
    import ml_dtypes

    special = vars(ml_dtypes).get(described)
    return np.dtype(special if isinstance(special, type) and issubclass(special, np.generic) else described)
