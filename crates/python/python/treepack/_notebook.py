"""Showing an opened tree in a notebook. Such a tree is made of plain dicts and lists, so IPython has to be told."""

import collections
import contextlib
import itertools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from ._encode import Encoder
from ._engine import html
from ._errors import Error
from ._lazy import LazyArray
from ._stand_in import StandIn

# How much of a tree is searched for a `LazyArray`, since every dict that a cell shows comes by here.
_MAX_SEARCHED = 20_000


def enable(tree: Any) -> None:
    """Does nothing outside IPython."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is None or (formatter := shell.display_formatter.formatters.get("text/html")) is None:
        return
    printers = formatter.type_printers
    for cls in {dict, list, tuple, StandIn, *([type(tree)] if _has_lazy_array(tree) else [])} - {LazyArray}:
        if not isinstance(printers.get(cls), _Printer):
            printers[cls] = _Printer(printers, printers.get(cls))


class _Printer:
    """Leaves anything but an opened tree to what would have shown it."""

    def __init__(self, printers: dict[type, Any], replaced: Callable[[Any], Any] | None) -> None:
        self._printers, self._replaced = printers, replaced

    def __call__(self, value: Any) -> Any:
        if _has_lazy_array(value) and not hasattr(type(value), "_repr_html_"):
            # A tree that has been given something that cannot be saved shows as text.
            with contextlib.suppress(Error):
                return html(Encoder(allow_pickle=False, dialect="native", format=None).tree(value, None))
        for printer in map(self._printers.get, type(value).__mro__):
            if (theirs := printer._replaced if isinstance(printer, _Printer) else printer) is not None:
                return theirs(value)
        own = sys.modules["IPython.utils.dir2"].get_real_method(value, "_repr_html_")
        return None if own is None else own()


def _has_lazy_array(tree: Any) -> bool:
    """Level by level, and only at the start of each container, so that a long list cannot hide what follows it."""
    waiting = collections.deque([tree])
    for searched in range(_MAX_SEARCHED):
        if not waiting:
            break
        if type(node := waiting.popleft()) is LazyArray:
            return True
        if searched + len(waiting) < _MAX_SEARCHED:
            waiting.extend(itertools.islice(_children(node), 1000))
    return False


def _children(node: Any) -> Iterable[Any]:
    """It runs no code of the node's own class."""
    cls = type(node)
    for container, items in ((dict, dict.values), (list, list.__iter__), (tuple, tuple.__iter__)):
        if issubclass(cls, container):
            return items(node)
    if issubclass(cls, StandIn):
        return _children(node._asdict())
    return getattr(node, "__dict__", {}).values() if hasattr(cls, "__dataclass_fields__") else ()
