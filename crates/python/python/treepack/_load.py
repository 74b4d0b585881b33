"""Loading, all at once or lazily."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack, cast, overload

import numpy as np
from numpy.typing import DTypeLike

from . import _dtypes, _frameworks, _like, _memory, _notebook, _plain
from ._decode import Decoder
from ._engine import Array, Loader
from ._errors import Refusal
from ._files import Path, Readable, path_of, patterns, profiled
from ._in_place import InPlace
from ._leeway import Leeway
from ._partial_keys import PartialKeys
from ._progress import Progress, Watcher

T = TypeVar("T")
Opened = tuple[Any, list[Array], bool]


class SourceOptions(TypedDict, total=False):
    root: str
    framework: _frameworks.Name | None
    allow_pickle: bool
    allow_import: Sequence[str]
    checksums: bool
    flat: bool
    void_dtype: DTypeLike | None
    max_bytes: int | None
    rank: int | None


class OpenOptions(SourceOptions, total=False):
    select: str | Iterable[str] | None


class ReadOptions(OpenOptions, total=False):
    progress: Progress


class RestoreOptions(ReadOptions, total=False):
    device: Any


class LoadOptions(RestoreOptions, total=False):
    like: Any


class Planned(NamedTuple):
    """A live tree that is made for each step that is tried.

    `plan` takes the step's plain tree, the paths at which it has one rank's value for all, and the paths of the keys that
    only some ranks saved.
    """

    plan: Callable[[Any, list[str], list[str]], Any]


@overload
def load(path: Path | Readable, *, like: None = None, **options: Unpack[RestoreOptions]) -> Any: ...
@overload
def load(path: Path | Readable, *, like: T, **options: Unpack[RestoreOptions]) -> T: ...
def load(path: Path | Readable, **options: Unpack[LoadOptions]) -> Any:
    """Loads a file, a checkpoint's step or a binary file object. The format is told by content.

    Options:
        like: A tree that gives the structure, the static fields, and each array's framework and sharding. Its
            arrays may be abstract, and `...` takes whatever was saved there.
        root: The path of the part to load as if it were the whole file, such as "/model".
        select: Paths or patterns, such as "/params/*/kernel". With `like`, the rest keeps the values it has there.
        framework: "torch", "jax" or "numpy", for every array that `like` does not give, whatever saved it. A dtype
            that the framework lacks is an error.
        device: "cpu", "cuda", "cuda:1" or a device, for all but NumPy's arrays; "numpy" makes all NumPy's.
        allow_pickle: Whether to unpickle what was saved with it. That can run any code.
        allow_import: The modules that may be imported to find a class.
        checksums: Turn it off to salvage a damaged file.
        flat: Gives an .npz or a safetensors file as a dict of its arrays, whatever tree was saved in it.
        void_dtype: What NumPy's raw bytes of its size stand for, as `np.save` writes them for bfloat16.
        max_bytes: How much the load may allocate. The default is the memory that the process has left.
        rank: Whose values to take of a sharded step, where the ranks saved different ones.
        progress: As for `save`.
    """
    return from_path(path, Loading(options, is_lazy=False))


def loads(data: bytes | bytearray | memoryview | str, **options: Unpack[LoadOptions]) -> Any:
    """Like `load`, for a file that is in memory."""
    data = data.encode() if isinstance(data, str) else data
    loading = Loading(options, is_lazy=False)
    return loading.run(lambda loader: loader.open_bytes(data), None)


def restore_into(path: Path | Readable, tree: T, **options: Unpack[ReadOptions]) -> T:
    """Like `load` with `like=tree`, but fills the torch, CuPy and NumPy arrays of `tree` where they are.

    The result has those same arrays, and the file's values for every other leaf, so go on with the result. After an
    error that lists mismatches, no array has been touched. Any other says so if they hold a mix of old and new values.
    """
    if tree is None:
        raise TypeError("there is no tree to fill; to load a new one, call `load`")
    return cast(T, from_path(path, Loading(cast(LoadOptions, options), is_lazy=False, into=tree)))


def open(path: Path | Readable, **options: Unpack[OpenOptions]) -> Any:
    """Like `load`, but gives each array as a `LazyArray`, which is read when it is asked for.

    The tree goes on reading the same version of a file on disk that a save replaces. A notebook shows it folded.
    """
    tree = from_path(path, Loading(cast(LoadOptions, options), is_lazy=True))
    _notebook.enable(tree)
    return tree


def from_path(path: Path | Readable, loading: "Loading") -> Any:
    file = path_of(path, "read")
    return loading.run(
        lambda loader: loader.open_file(path) if file is None else loader.open_path(file), file
    )


class Loading:
    """One load's options, checked before anything is read."""

    def __init__(
        self, options: LoadOptions, *, is_lazy: bool, into: Any = None, is_lenient: bool = False
    ) -> None:
        if unknown := options.keys() - (OpenOptions if is_lazy else LoadOptions).__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if (options.get("rank") or 0) < 0:
            raise ValueError("ranks count from 0")
        self._like, self._in_place = options.get("like"), None
        if into is not None:
            if self._like is not None or options.get("device") is not None:
                raise ValueError(
                    "a live tree gives the structure and the devices; leave out `like` and `device`"
                )
            self._like, self._in_place = into, InPlace()
        self._options, self._is_lazy = options, is_lazy
        self._select, void = patterns(options.get("select")), options.get("void_dtype")
        device = self._decoder(None).device
        if (
            options.get("framework") == "numpy"
            and self._like is None
            and device
            and device.kind not in ("cpu", "numpy")
        ):
            raise ValueError(
                'NumPy has no arrays on a GPU; leave out `device`, or pass framework="torch" or "jax"'
            )
        self._watcher = Watcher(options.get("progress"), "Loading")
        self.loader = Loader(
            # A load reads its small arrays early, which would be a second copy of them here.
            will_load=not is_lazy and into is None and not is_lenient,
            root=options.get("root", ""),
            select=self._select,
            checksums=options.get("checksums", True),
            flat=options.get("flat", False),
            max_bytes=options.get("max_bytes"),
            void_dtype=None if void is None else _dtypes.to_engine(np.dtype(void)),
            rank=options.get("rank"),
            is_matched=self._like is not None,
            is_lenient=is_lenient or type(into) is Planned,
            progress=self._watcher.meter,
        )

    def run(self, open: Callable[[Loader], Opened], file: str | None) -> Any:
        with profiled("open" if self._is_lazy else "load"), self.running():
            return self.finish(open(self.loader), file)

    @property
    def has_written(self) -> bool:
        return self._in_place is not None and self._in_place.has_written

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            with self._watcher.watching():
                yield
        except BaseException as error:
            if self.has_written:
                error.add_note(
                    "The tree's arrays now hold a mix of old and new values. Fill them again before use."
                )
            raise

    def finish(self, opened: Opened, file: str | None) -> Any:
        (saved, arrays, has_ties), decoder = opened, self._decoder(file)
        try:
            decoder.note_parts_of_values(saved)
            if self._like is not None:
                with _memory.no_collections(len(arrays)):
                    tree = self._match(self._like, saved, decoder, file)
            else:
                read = decoder.read_values if self._is_lazy else decoder.read
                read(decoder.copies.arrays_to_read(saved, self._is_lazy) if has_ties else arrays)
                tree = decoder.value(saved)
            if (edited := decoder.copies.edited) is not None:
                first, copy = (_plain.path_of(node, saved) for node in edited)
                decoder.warn(f"{first} and {copy} were tied, but now differ, so they load apart", UserWarning)
            return tree
        except Refusal as refusal:
            refusal.path = refusal.path if refusal.node is None else _plain.path_of(refusal.node, saved) or ""
            raise refusal.placed(file) from refusal.__cause__
        except RecursionError:
            raise Refusal("the tree is too deep for Python's stack", "limit").placed(file) from None

    def _match(self, like: Any, saved: Any, decoder: Decoder, file: str | None) -> Any:
        partial = PartialKeys(keys := self.loader.take_partial_keys())
        if type(like) is Planned:
            like = like.plan(saved, self.loader.take_differing(), [path for path, _ in keys])
        leeway = Leeway(self.loader, saved)
        saved = leeway.named(like, saved, self._select, decoder)
        leeway.complete(like, saved)
        return _like.restore(like, saved, decoder, self._select, file, self._in_place, partial)

    def _decoder(self, file: str | None) -> Decoder:
        options = self._options
        return Decoder(
            file,
            device=options.get("device"),
            framework=options.get("framework"),
            allow_pickle=options.get("allow_pickle", False),
            allow_import=options.get("allow_import", ()),
            max_bytes=options.get("max_bytes"),
        )
