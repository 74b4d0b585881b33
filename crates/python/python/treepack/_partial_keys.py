"""The keys of a sharded step that only some ranks saved, as the stages of a pipeline do."""

from collections.abc import Sequence
from typing import Any

from ._engine import Node
from ._errors import above, step


class PartialKeys:
    """A rank's `like` may ask for any of them, and may lack any, since the stages may be split anew."""

    def __init__(self, keys: Sequence[tuple[str, bool | None]]) -> None:
        self._paths = {path for path, _ in keys}
        # Both are empty on another count of ranks.
        self.own = {path for path, is_own in keys if is_own}
        self.foreign = {path for path, is_own in keys if is_own is False}
        self._above_foreign = above(self.foreign)

    def __bool__(self) -> bool:
        return bool(self._paths)

    def __contains__(self, path: str) -> bool:
        return path in self._paths

    def drop_foreign(self, saved: Any, path: str) -> None:
        """For a subtree that is taken as it was saved, which is without the other ranks' keys."""
        if path not in self._above_foreign:
            return
        content = saved.content if type(saved) is Node else saved
        if type(content) is dict:
            for key in [key for key in content if path + step(key) in self.foreign]:
                del content[key]
        if type(content) in (dict, list):
            for key, child in content.items() if type(content) is dict else enumerate(content):
                self.drop_foreign(child, path + step(key))
