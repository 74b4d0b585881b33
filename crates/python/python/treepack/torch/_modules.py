"""Modules, under the names that they have with no wrapper."""

import collections
from typing import Any

import torch

from .._engine import Array
from ._parts import Part, child_of

_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


class Module(Part):
    is_shared = True

    def plain_name(self, name: str) -> str:
        """Without the prefixes of DDP, `torch.compile` and the like."""
        module, kept = self.value, []
        for part in name.split("."):
            if part not in _WRAPPED and not (part == "module" and isinstance(_unwrapped(module), _PARALLEL)):
                kept.append(part)
            module = getattr(module, part, None)
        return ".".join(kept)

    def dump(self) -> Any:
        self._live = self.value.state_dict()
        plain = collections.OrderedDict((self.plain_name(name), each) for name, each in self._live.items())
        # The innermost module of each name comes last.
        metadata = {
            self.plain_name(name): each for name, each in getattr(self._live, "_metadata", {}).items()
        }
        vars(plain).update({"_metadata": collections.OrderedDict(metadata)} if metadata else {})
        return plain

    def like(self, saved: Any) -> Any:
        # A lazy module gets its shapes from the file, as in torch's own loading.
        for name, each in [*self.value.named_parameters(), *self.value.named_buffers()]:
            if (
                torch.nn.parameter.is_lazy(each)
                and type(found := child_of(saved, self.plain_name(name))) is Array
            ):
                each.materialize(found.shape)
        like = self.dump()
        like.update(
            (name, ...)
            for name, each in list(like.items())
            if name.endswith("_extra_state") or not torch.is_tensor(each)
        )
        return like

    def apply(self, restored: Any) -> Any:
        """The tensors are the module's own by now. This is for its hooks and its extra state."""
        state = collections.OrderedDict((name, restored[self.plain_name(name)]) for name in self._live)
        saved = getattr(restored, "_metadata", {})
        metadata = {
            name: saved.get(self.plain_name(name), own)
            for name, own in getattr(self._live, "_metadata", {}).items()
        }
        vars(state)["_metadata"] = metadata
        self.value.load_state_dict(state)
        return self.value


def _unwrapped(module: Any) -> Any:
    """These wrappers pass attributes on, and some take their names out of a state dict."""
    inner = [child for name, child in getattr(module, "_modules", {}).items() if name in _WRAPPED]
    return _unwrapped(inner[0]) if inner else module


class Metrics(Part):
    """Those of torchmetrics, whose sums are not in their state dicts, and change their shapes."""

    @staticmethod
    def takes(value: Any) -> bool:
        return any(
            cls.__module__ in ("torchmetrics.metric", "torchmetrics.collections")
            for cls in type(value).__mro__
        )

    def _each(self) -> dict[str, Any]:
        # In a collection, that brings the metrics which share another's sums up to date.
        if isinstance(self.value, torch.nn.ModuleDict):
            self.value.values()
        return {
            name: each for name, each in self.value.named_modules() if hasattr(type(each), "update_count")
        }

    def dump(self) -> Any:
        return {
            name: each.metric_state | {"_update_count": each.update_count}
            for name, each in self._each().items()
        }

    def like(self, saved: Any) -> Any:
        return {name: dict.fromkeys(state, ...) for name, state in self.dump().items()}

    def apply(self, restored: Any) -> Any:
        for name, metric in self._each().items():
            metric.reset()
            for key, value in restored[name].items():
                setattr(metric, key, value)
        return self.value
