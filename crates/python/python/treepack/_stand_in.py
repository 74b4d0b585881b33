"""What takes the place of an object that a load cannot rebuild."""

import functools
import operator
from typing import Any, ClassVar, NamedTuple, Self


class Label(NamedTuple):
    """All that a file says of a node, apart from its content."""

    kind: str
    name: str | None = None
    hint: str | None = None
    shape: tuple[int, ...] = ()


class StandIn:
    """Has the name and the fields of the saved object, and saves back unchanged.

    One for a named tuple, or for an object known only by its values, is a tuple. One for a function has what
    that captured as `state`. Fields are attributes, and `_asdict()` gives them all.
    """

    __module__ = "treepack"
    __slots__ = ()
    _label: ClassVar[Label]

    def _asdict(self) -> dict[Any, Any]:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        fields = (
            {}
            if name.startswith("__") and name not in ("__args__", "__items__", "__state__")
            else self._asdict()
        )
        if name not in fields:
            raise AttributeError(f"the stand-in for {self._label.name} has no field {name!r}")
        return fields[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return stand_in, (self._label, content_of(self))

    def __repr__(self) -> str:
        return f"<stand-in for {self._label.name or self._label.hint}: {content_of(self)!r}>"


class _Object(StandIn):
    __slots__ = ("_values",)
    _values: dict[Any, Any]

    def __init__(self, values: dict[Any, Any]) -> None:
        object.__setattr__(self, "_values", values)

    def _asdict(self) -> dict[Any, Any]:
        return dict(self._values)

    def __getitem__(self, name: Any) -> Any:
        return self._values[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self._values[name] = value

    def __iter__(self) -> Any:
        return iter(self._values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Object) and (self._label, self._values) == (other._label, other._values)

    def __hash__(self) -> int:
        return hash(self._label)


class _Items(StandIn, tuple[Any, ...]):
    __slots__ = ()

    def _asdict(self) -> dict[Any, Any]:
        return {}

    # Two enums' members, as keys, must not be merged for having one value.
    def __eq__(self, other: object) -> bool:
        return getattr(other, "_label", self._label) == self._label and tuple.__eq__(self, other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class _NamedTuple(_Items):
    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]]

    # JAX makes a named tuple from its values as arguments.
    def __new__(cls, *values: Any) -> Self:
        return super().__new__(cls, values)

    def _asdict(self) -> dict[Any, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, **changes: Any) -> Self:
        if unknown := changes.keys() - set(self._fields):
            raise ValueError(f"there are no fields {sorted(unknown)}")
        return type(self)(*(self._asdict() | changes).values())


def stand_in(label: Label, content: Any) -> Any:
    if label.kind == "record" and label.hint is None and all(type(name) is str for name in content):
        return _class(label, _NamedTuple, tuple(content))(*content.values())
    if label.kind in ("record", "callable"):
        return _class(label, _Object, ())(content if label.kind == "record" else {"state": content})
    return _class(label, _Items, ())(content)


def content_of(value: StandIn) -> Any:
    if value._label.kind == "callable":
        return value._asdict()["state"]
    return list(value) if isinstance(value, tuple) and value._label.kind != "record" else value._asdict()


@functools.lru_cache(maxsize=4096)
def _class(label: Label, base: type, fields: tuple[str, ...]) -> Any:
    module, _, name = (label.name or "StandIn").replace("\0", "").rpartition(".")
    # A field such as `count` has to come before the tuple's method.
    getters = {field: property(operator.itemgetter(n)) for n, field in enumerate(fields) if field[:1] != "_"}
    named = {"_fields": fields} if base is _NamedTuple else {}
    return type(name, (base,), {**getters, **named, "__module__": module, "__slots__": (), "_label": label})
