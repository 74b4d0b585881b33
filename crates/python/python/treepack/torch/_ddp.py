"""DDP's buckets of gradients, on which the last bits of a sum over more than two ranks depend.

A new DDP sums its first gradients in one bucket, and then makes buckets by the order in which they came. So a resumed run
first makes one empty backward pass in the saved order.
"""

import functools
from typing import Any

import torch


def _parameters(ddp: Any) -> list[Any]:
    return [each for each in ddp._module_parameters if each.requires_grad]


def _can_replay(ddp: Any) -> bool:
    """Other settings keep their buckets, or have hooks and state that a further pass would disturb."""
    is_usual = not (
        ddp.find_unused_parameters or ddp.static_graph or ddp._comm_hooks or ddp._delay_all_reduce_params
    )
    has_hooks = any(
        each._backward_hooks or each._post_accumulate_grad_hooks or hasattr(each, "_in_backward_optimizers")
        for each in _parameters(ddp)
    )
    is_sparse = any(getattr(module, "sparse", False) is True for module in ddp.modules())
    return is_usual and not has_hooks and not is_sparse and ddp.process_group.size() > 2


class GradientOrder:
    def __init__(self, ddp: Any) -> None:
        self._ddp, self._parameters = ddp, _parameters(ddp)
        # A dict, as a set that keeps its order.
        self._order: dict[int, None] = {}
        self._hooks: dict[int, Any] = {}
        for number, parameter in enumerate(self._parameters):
            self._hooks[number] = parameter.register_post_accumulate_grad_hook(
                functools.partial(self._note, number)
            )

    @classmethod
    def watch(cls, module: Any) -> list["GradientOrder"]:
        found = (
            each for each in module.modules() if isinstance(each, torch.nn.parallel.DistributedDataParallel)
        )
        return [cls(ddp) for ddp in found if _can_replay(ddp)]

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
        if sorted(order) != list(range(len(self._parameters))) or self._order or self._ddp._comm_hooks:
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
