"""A Ray Data source and sink for NumPy's files. Ray lists the files and plans the tasks; treepack reads and writes."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow
import ray.data
from pyarrow.fs import LocalFileSystem
from ray.data.block import BlockAccessor
from ray.data.datasource import BlockBasedFileDatasink, FileBasedDatasource

from ._errors import Error
from ._load import LoadOptions, load, loads
from ._save import Format, save

__all__ = ["NumpyDatasink", "NumpyDatasource", "read_numpy", "write_numpy"]

# Those of `np.load`. None changes what an array is, and none is needed here.
_LOAD_ARGUMENTS = {"encoding", "fix_imports", "max_header_size", "mmap_mode"}


def read_numpy(
    paths: str | list[str],
    *,
    filesystem: Any = None,
    parallelism: int = -1,
    arrow_open_stream_args: dict[str, Any] | None = None,
    partition_filter: Any = None,
    partitioning: Any = None,
    include_paths: bool = False,
    ignore_missing_paths: bool = False,
    shuffle: Any = None,
    file_extensions: Sequence[str] | None = ("npy", "npz"),
    concurrency: int | None = None,
    override_num_blocks: int | None = None,
    allow_pickle: bool = False,
    **numpy_load_args: Any,
) -> Any:
    """Like `ray.data.read_numpy`. A .npy file is the column `data`, and an .npz has a column for each member.

    Big-endian arrays come in the machine's order. Arrays of objects are read as data, and no pickle is ever
    run, whatever `allow_pickle` says.
    """
    if unknown := numpy_load_args.keys() - _LOAD_ARGUMENTS:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    source = NumpyDatasource(
        paths,
        filesystem=filesystem,
        open_stream_args=arrow_open_stream_args,
        partition_filter=partition_filter,
        partitioning=partitioning,
        ignore_missing_paths=ignore_missing_paths,
        shuffle=shuffle,
        include_paths=include_paths,
        file_extensions=None if file_extensions is None else list(file_extensions),
    )
    return ray.data.read_datasource(
        source, parallelism=parallelism, concurrency=concurrency, override_num_blocks=override_num_blocks
    )


def write_numpy(
    dataset: Any,
    path: str,
    *,
    column: str | None = None,
    ray_remote_args: dict[str, Any] | None = None,
    concurrency: int | None = None,
    **options: Any,
) -> None:
    """Writes a column as .npy files, or with no `column` all of them as .npz. The options are a `NumpyDatasink`'s."""
    sink = NumpyDatasink(path, column, **options)
    dataset.write_datasink(sink, ray_remote_args=ray_remote_args, concurrency=concurrency)


class NumpyDatasource(FileBasedDatasource):  # type: ignore[misc]
    """The source behind `read_numpy`. It takes the arguments of Ray's `FileBasedDatasource`."""

    def _read_stream(self, f: Any, path: str) -> Iterator[Any]:
        options: LoadOptions = {"device": "numpy"}
        if (
            _is_local(self._filesystem)
            and self.resolve_compression(path, self._open_stream_args or {}) is None
        ):
            tree = load(path, **options)
        else:
            try:
                tree = loads(f.readall(), **options)
            except Error as error:
                error.file, error.args = path, (f"{path}: {error}",)
                raise
        yield BlockAccessor.batch_to_block(_columns(tree, path))


class NumpyDatasink(BlockBasedFileDatasink):  # type: ignore[misc]
    """The sink behind `write_numpy`, with the options of Ray's `BlockBasedFileDatasink`.

    On a local disk, each file appears whole and durable or not at all.
    """

    def __init__(self, path: str, column: str | None = None, **options: Any) -> None:
        self._column = column
        self._format: Format = "npz" if column is None else "npy"
        super().__init__(path, file_format=self._format, **options)

    def open_output_stream(self, path: str) -> Any:
        is_plain = _is_local(self.filesystem) and not self.open_stream_args
        return contextlib.nullcontext(path) if is_plain else super().open_output_stream(path)

    def write_block_to_file(self, block: Any, file: Any) -> None:
        columns = block.to_numpy(None if self._column is None else [self._column])
        table = block.to_block()
        for name, array in columns.items():
            if isinstance(table, pyarrow.Table) and table[name].null_count and array.dtype.kind == "f":
                raise Error(
                    f"the column {name!r} has nulls, which would become NaN; fill them", kind="invalid"
                )
        save(file, columns if self._column is None else columns[self._column], format=self._format)


def _is_local(filesystem: Any) -> bool:
    return type(filesystem.unwrap()) is LocalFileSystem


def _columns(tree: Any, path: str) -> dict[str, Any]:
    columns = tree if type(tree) is dict else {"data": tree}
    for name, array in columns.items():
        if not isinstance(array, np.ndarray) or array.ndim == 0:
            raise Error(f"{path}: {name!r} is not an array with rows", kind="mismatch", file=path)
    rows = {name: len(array) for name, array in columns.items()}
    if len(set(rows.values())) > 1:
        raise Error(f"{path}: the columns differ in their rows: {rows}", kind="mismatch", file=path)
    # Arrow has no other byte order.
    return {
        name: array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
        for name, array in columns.items()
    }
