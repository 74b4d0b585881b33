"""Classes that a load has to find by their names."""

import dataclasses
import enum
import functools
from typing import Any, NamedTuple

RAN = []


class Pair(NamedTuple):
    first: Any
    second: Any = "default"


class Watched(Pair):
    __slots__ = ()

    def __new__(cls, *values):
        RAN.append("new")
        return super().__new__(cls, *values)


@dataclasses.dataclass
class Config:
    rate: Any
    layers: Any = 2


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: Any


@dataclasses.dataclass
class Derived:
    width: int

    def __post_init__(self):
        RAN.append("init")
        self.area = self.width**2

    def __setattr__(self, name, value):
        RAN.append("setattr")
        super().__setattr__(name, value)


@dataclasses.dataclass
class Finalised:
    path: str

    def __del__(self):
        RAN.append("del")


class Outer:
    class Inner(NamedTuple):
        type: Any


class Colour(enum.Enum):
    RED = 1
    PLANET = object()


class Level(enum.IntEnum):
    HIGH = 9


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Opaque:
    def __init__(self, value=None):
        RAN.append("opaque")
        self.value = value


def function(value=None):
    RAN.append("function")


@dataclasses.dataclass
class Eager:
    """Has the methods that a built-in type would call on its argument."""

    def _ran(self, *arguments):
        RAN.append("method")
        return 1

    view = __index__ = __fspath__ = __iter__ = __array__ = __call__ = __hash__ = __bool__ = keys = _ran


@dataclasses.dataclass
class Cached:
    weights: Any

    @functools.cached_property
    def total(self):
        return float(self.weights.sum())
