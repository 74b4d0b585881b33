"""Classes that jaxns has to be able to import."""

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
