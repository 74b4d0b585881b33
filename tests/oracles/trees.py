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


class Base:
    pass


@dataclass(slots=True)
class SlottedChild(Base):
    rate: Any
    layers: Any


@dataclass(frozen=True, slots=True)
class FrozenSlottedChild(Base):
    rate: Any
    layers: Any


class WithState:
    """Its arguments are not its state, and its `__init__` must run only if its pickle says so."""

    def __init__(self, state):
        self.state, self.was_made = state, True

    def __getstate__(self):
        return self.state

    def __setstate__(self, state):
        self.state = state


class Called(WithState):
    def __init__(self):
        super().__init__({"a": 1})

    def __reduce__(self):
        return Called, (), self.state


class WithNewArguments:
    def __new__(cls, size):
        return super().__new__(cls)

    def __init__(self, size):
        self.runs = getattr(self, "runs", 0) + 1

    def __getnewargs__(self):
        return (1,)


class Forwarding:
    """As in pandas, asking one that is not whole for what it lacks never ends."""

    def __init__(self):
        self.inner = 1

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __setstate__(self, state):
        self.__dict__.update(state)
