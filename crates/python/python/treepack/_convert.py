"""Writing a file or a step again, for another program."""

from collections.abc import Iterable
from typing import Unpack

from numpy.typing import DTypeLike

from ._files import Path, checked, profiled
from ._load import Loading, LoadOptions
from ._progress import Progress, Watcher
from ._save import Dialect, FileOptions, converter_for


def convert(
    source: Path,
    path: Path,
    *,
    root: str = "",
    select: str | Iterable[str] | None = None,
    flat: bool = False,
    void_dtype: DTypeLike | None = None,
    rank: int | None = None,
    max_bytes: int | None = None,
    dialect: Dialect = "native",
    sync: bool = True,
    progress: Progress = None,
    **options: Unpack[FileOptions],
) -> None:
    """Writes the tree of `source` to `path`, which may be the same, as the command `treepack convert` does.

    It needs no framework and none of the tree's classes, and holds no whole array. The options up to `max_bytes` are
    those of `load`, and the others those of `save`.
    """
    reading: LoadOptions = {"root": root, "select": select, "flat": flat, "void_dtype": void_dtype}
    loader = Loading({**reading, "rank": rank, "max_bytes": max_bytes}, is_lazy=True).loader
    watcher = Watcher(progress, "Converting")
    converter = converter_for(options, dialect=dialect, sync=sync, progress=watcher.meter)
    with profiled("convert"), watcher.watching():
        converter.convert(checked(source), checked(path), loader)
