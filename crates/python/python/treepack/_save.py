"""Saving."""

import io
from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from ._encode import Encoder
from ._engine import Converter, DType, Saver, format_of
from ._files import Path, Writable, path_of, profiled
from ._progress import Progress, Watcher

Dialect = Literal["native", "jaxns"]
Format = Literal["json", "npy", "npz", "safetensors", "pickle", "torch", "huggingface"]


class FileOptions(TypedDict, total=False):
    format: Format | None
    compression: Literal["none", "gzip", "zstd"] | None
    deflate: bool
    metadata: Mapping[str, str] | None
    dtype: Any
    rename: Mapping[str, str] | None
    max_shard_size: int | str | None


def save(
    path: Path | Writable,
    tree: Any,
    *,
    dialect: Dialect = "native",
    sync: bool = True,
    allow_pickle: bool = False,
    wait_for_gpu: bool = True,
    progress: Progress = None,
    **options: Unpack[FileOptions],
) -> None:
    """Saves a tree to a path, atomically and durably, or to a binary file object.

    The format goes by the extension: .json, .npy, .npz, .safetensors, .pkl or .pt, and then perhaps .gz or .zst.
    The old file stays whole if the save fails or is interrupted. No thread may change the tree meanwhile.

    Args:
        dialect: "jaxns" writes the bytes that jaxns 2.6 would, and loses what it loses.
        sync: Whether to wait until the file is on the disk.
        allow_pickle: Whether what has no other form goes through cloudpickle.
        wait_for_gpu: Whether to wait, once, for all the work on each GPU that has arrays of the tree. Without it
            only the current stream is waited for, and work on another can tear an array, with valid checksums.
        progress: `True` for a bar on standard error, or a function of the bytes done and the total. Another thread
            calls it, up to ten times a second.
        options: `format` and `compression` in place of the extension's; `deflate` for the members of an .npz;
            `metadata` for a safetensors header. `dtype` rounds the arrays of floats as torch does, and an overflow
            is an error. `rename` gives new prefixes for paths, as in `warm_start`. With `format="huggingface"`,
            `path` is a model's folder, whose weights are replaced by files of at most `max_shard_size`, such as "5GB".
    """
    file = path_of(path, "write")
    name = getattr(path, "name", None) if file is None else file
    named: Any = format_of(name) if isinstance(name, str) else None
    format = options["format"] = options.get("format") or named
    watcher = Watcher(progress, "Saving")
    saver = converter_for(
        options, dialect=dialect, sync=sync, wait_for_gpu=wait_for_gpu, progress=watcher.meter
    )
    with profiled("save"), watcher.watching():
        plain = Encoder(allow_pickle=allow_pickle, dialect=dialect, format=format).tree(tree, file)
        if file is None:
            saver.to_file(path, plain)
        else:
            saver.to_path(file, plain)


def converter_for(options: FileOptions, **settings: Any) -> Converter:
    settings |= options
    dtype, rename, size = (settings.pop(name, None) for name in ("dtype", "rename", "max_shard_size"))
    if is_huggingface := settings.get("format") == "huggingface":
        del settings["format"]
    if dtype is not None:
        is_named = isinstance(dtype, str) or type(dtype).__module__ == "torch"
        dtype = DType(str(dtype if is_named else np.dtype(dtype)).removeprefix("torch."))
    rules = list((rename or {}).items())
    return Converter(Saver(**settings), is_huggingface, dtype, rules, None if size is None else str(size))


def dumps(
    tree: Any, *, dialect: Dialect = "native", allow_pickle: bool = False, **options: Unpack[FileOptions]
) -> bytes:
    """The file that `save` would write. It is JSON unless `format` is given."""
    stream = io.BytesIO()
    save(stream, tree, dialect=dialect, allow_pickle=allow_pickle, **options)
    return stream.getvalue()
