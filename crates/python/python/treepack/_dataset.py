"""Many .npy and .npz files as one stream of rows."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _dtypes, _engine
from ._errors import Error, warn
from ._files import Path, patterns
from ._load import Loading
from ._memory import Borrowed


class Dataset:
    """Files, folders and globs as blocks of rows: dicts of NumPy arrays, read ahead by threads.

    A .npy file is the column `data`, and an .npz has a column for each member. Folders are listed to any depth
    and sorted. Each iteration starts from the first file. It can be pickled, as for a loader's workers.

    Args:
        batch_size: The rows of each block but the last. By default a block is a file.
        select: The columns to read.
        shuffle: The seed with which the files are shuffled.
        shard: `(index, count)` reads every `count`-th file, after any shuffle.
        rows: `(start, stop)` takes only these rows of each file.
        extensions: Those of the files to read, in place of npy and npz.
        include_paths: Adds the column `path`.
        hive_partitions: A folder named `key=value` adds the column `key`.
        skip_bad_files: Warns of a file that cannot be read or does not fit the first, and goes on.
    """

    __module__ = "treepack"

    def __init__(
        self,
        inputs: Path | Iterable[Path],
        *,
        batch_size: int | None = None,
        select: str | Iterable[str] | None = None,
        shuffle: int | None = None,
        shard: tuple[int, int] = (0, 1),
        rows: tuple[int, int | None] = (0, None),
        extensions: Sequence[str] | None = None,
        include_paths: bool = False,
        hive_partitions: bool = False,
        ignore_missing_paths: bool = False,
        skip_bad_files: bool = False,
        void_dtype: DTypeLike | None = None,
        prefetch_threads: int | None = None,
        prefetch_bytes: int | None = None,
    ) -> None:
        if isinstance(shuffle, bool):
            raise TypeError("shuffle is a seed, or None")
        self._inputs = [
            os.fsdecode(path)
            for path in ([inputs] if isinstance(inputs, str | bytes | os.PathLike) else inputs)
        ]
        self._select, self._void_dtype = patterns(select), void_dtype
        self._options = {
            "batch_size": batch_size,
            "shuffle": shuffle,
            "shard": tuple(shard),
            "rows": tuple(rows),
            "extensions": patterns(extensions),
            "include_paths": include_paths,
            "hive_partitions": hive_partitions,
            "ignore_missing_paths": ignore_missing_paths,
            "skip_bad_files": skip_bad_files,
            "prefetch_threads": prefetch_threads,
            "prefetch_bytes": prefetch_bytes,
        }

    def files(self) -> list[str]:
        """The files of this shard, in the order of reading."""
        return self._start().files()

    def __iter__(self) -> Iterator[dict[str, NDArray[Any]]]:
        blocks = self._start().blocks()
        while True:
            block = blocks.next()
            for error in blocks.skipped():
                warn(f"skipped a file: {error}")
            if block is None:
                return
            yield {name: _column(column) for name, column in block}

    def _start(self) -> _engine.Dataset:
        loading = Loading({"select": self._select, "void_dtype": self._void_dtype}, is_lazy=True)
        return _engine.Dataset(self._inputs, loading.loader, self._options)


def _column(column: Any) -> Any:
    if not isinstance(column, _engine.Column):
        return Loading({"device": "numpy"}, is_lazy=False).finish(column, None)
    if (dtype := _dtypes.from_engine(column.dtype)) is None:
        raise Error(f"NumPy has no dtype {column.dtype}", kind="unsupported")
    memory = Borrowed(column, column.address, column.nbytes).as_array() if column.nbytes else None
    return np.ndarray(column.shape, dtype, memory)
