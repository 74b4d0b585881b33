"""Classes that jaxns and pickle have to be able to import."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple


class State(NamedTuple):
    """The struct in exchange.rs."""

    step: int
    rate: float
    name: str
    weights: Any
    moments: dict[Any, Any]
    phases: Any


class Pair(NamedTuple):
    type: Any
    data: Any


@dataclass
class Config:
    rate: Any
    layers: Any


@dataclass(frozen=True)
class Frozen:
    rate: Any
    layers: Any


@dataclass(slots=True)
class Slotted:
    rate: Any
    layers: Any


@dataclass(frozen=True, slots=True)
class FrozenSlotted:
    rate: Any
    layers: Any


class Outer:
    class Inner(NamedTuple):
        value: Any


class Colour(Enum):
    RED = 1


class Labelled(list):
    pass


class Keyed(dict):
    pass


class ByKeyword:
    def __new__(cls, size, *, unit):
        made = super().__new__(cls)
        made.size, made.unit = size, unit
        return made

    def __getnewargs_ex__(self):
        return (self.size,), {"unit": self.unit}
