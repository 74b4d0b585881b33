"""DDP's buckets of gradients, on which the last bits of a sum over more than two ranks depend.

A new DDP sums its first gradients in one bucket, and then makes buckets by the order in which they came. So a resumed run
first makes one empty backward pass in the saved order.
"""

import functools
from typing import Any

import torch

from .._errors import warn


def _parameters(ddp: Any) -> list[Any]:
    return [each for each in ddp._module_parameters if each.requires_grad]


def _has_stateful_hook(ddp: Any) -> bool:
    return any(not isinstance(state, torch.distributed.ProcessGroup | None) for _, state in ddp._comm_hooks)


def _can_replay(ddp: Any) -> bool:
    """Other settings have hooks or state that a further pass would disturb."""
    has_hooks = any(
        each._backward_hooks or each._post_accumulate_grad_hooks or hasattr(each, "_in_backward_optimizers")
        for each in _parameters(ddp)
    )
    is_sparse = any(getattr(module, "sparse", False) is True for module in ddp.modules())
    return not (
        ddp.static_graph or ddp._delay_all_reduce_params or _has_stateful_hook(ddp) or has_hooks or is_sparse
    )


def _regroups(ddp: Any) -> bool:
    return ddp.process_group.size() > 2 and (ddp.static_graph or not ddp.find_unused_parameters)


class GradientOrder:
    def __init__(self, ddp: Any) -> None:
        self._ddp, self._parameters = ddp, _parameters(ddp)
        # A dict, as a set that keeps its order.
        self._order: dict[int, None] = {}
        self._hooks: dict[int, Any] = {}
        for number, parameter in enumerate(self._parameters if _can_replay(ddp) else ()):
            self._hooks[number] = parameter.register_post_accumulate_grad_hook(
                functools.partial(self._note, number)
            )

    @classmethod
    def watch(cls, module: Any) -> list["GradientOrder"]:
        found = (
            each for each in module.modules() if isinstance(each, torch.nn.parallel.DistributedDataParallel)
        )
        return [cls(ddp) for ddp in found if _regroups(ddp)]

    def _note(self, number: int, _: Any) -> None:
        self._order.setdefault(number)

    def stop(self) -> None:
        while self._hooks:
            self._hooks.popitem()[1].remove()

    def dump(self) -> list[int]:
        """Empty until the run has made a whole backward pass."""
        if len(self._order) < len(self._parameters):
            return []
        self.stop()
        return list(self._order)

    def replay(self, order: list[int]) -> None:
        """Every rank must call it."""
        if self._order:
            return
        if not self._hooks or _has_stateful_hook(self._ddp):
            warn(
                "DDP's buckets cannot be made again with `static_graph`, sparse gradients or hooks that have state, so the "
                "last bits may differ from an unbroken run's"
            )
            return
        if sorted(order) != list(range(len(self._parameters))):
            return
        with torch.enable_grad():
            # Autograd takes the newest operation first.
            terms = [self._parameters[number].sum() for number in reversed(order)]
            self._ddp.reducer.prepare_for_forward()
            self._ddp.reducer.prepare_for_backward([])
            torch.autograd.backward(terms)
        for parameter in self._parameters:
            parameter.grad = None
        self.stop()
