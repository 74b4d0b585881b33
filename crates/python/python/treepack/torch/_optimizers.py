"""Optimizers, which make their state only at their first step."""

from typing import Any

import torch

from .. import _frameworks, _optimizers
from .._engine import Array
from .._errors import Refusal, listed
from ._modules import Module
from ._parts import Part, with_live_tensors


class Optimizer(Part):
    """Its parameters go by their names in the run's modules, so that another order cannot mix their states up."""

    is_shared = True

    def __init__(self, value: Any, path: str, modules: list[Module]) -> None:
        super().__init__(value, path)
        self._modules = modules
        # A `ZeroRedundancyOptimizer` has the options, and one inside it has this rank's share of the state.
        self._inner = value.optim if hasattr(value, "consolidate_state_dict") else value

    def _state_dict(self) -> Any:
        if self._inner is self.value:
            return self.value.state_dict()
        outer = torch.optim.Optimizer.state_dict(self.value)
        pairs = (
            zip(own["params"], group["params"], strict=True)
            for own, group in zip(outer["param_groups"], self.value.param_groups, strict=True)
        )
        state = {
            number: self._inner.state[tensor]
            for group in pairs
            for number, tensor in group
            if tensor in self._inner.state
        }
        return outer | {"state": state}

    def _load(self, loaded: dict[str, Any], tensors: dict[int, Any]) -> None:
        if self._inner is self.value:
            self.value.load_state_dict(loaded)
            return
        for group, found in zip(self.value.param_groups, loaded["param_groups"], strict=True):
            group.update(found, params=group["params"])
        self._inner.state.clear()
        self._inner.state.update({tensors[number]: entry for number, entry in loaded["state"].items()})

    def _named(self) -> tuple[dict[str, Any], dict[Any, tuple[int, Any]] | None]:
        """Its state dict, and each parameter's number and tensor by its name."""
        state = self._state_dict()
        if not _optimizers.is_state_dict(state):
            return state, None
        numbers = [number for group in state["param_groups"] for number in group["params"]]
        tensors = [tensor for group in self.value.param_groups for tensor in group["params"]]
        wanted, owned = set(map(id, tensors)), {}
        for module in reversed(self._modules):
            owned.update(
                {
                    id(tensor): (module, name)
                    for name, tensor in module.value.named_parameters()
                    if id(tensor) in wanted
                }
            )
        is_of_several = len({id(module) for module, _ in owned.values()}) > 1
        names = {
            key: f"{module.path[1:]}/" * is_of_several + module.plain_name(name)
            for key, (module, name) in owned.items()
        }
        named = {
            names.get(id(tensor), number): (number, tensor)
            for number, tensor in zip(numbers, tensors, strict=True)
        }
        by_number = {number: name for name, (number, _) in named.items()}
        groups = [
            {
                key: [by_number[number] for number in each] if key == "params" else each
                for key, each in group.items()
                if key != "param_names"
            }
            for group in state["param_groups"]
        ]
        entries = {by_number.get(number, number): entry for number, entry in state["state"].items()}
        return state | {"state": entries, "param_groups": groups}, named

    def dump(self) -> Any:
        return self._named()[0]

    def like(self, saved: Any) -> Any:
        live, self._parameters = self._named()
        if self._parameters is None or not _optimizers.is_state_dict(saved):
            return with_live_tensors(live, saved)
        self._check_groups(live["param_groups"], saved["param_groups"])
        own = {id(tensor) for group in self._inner.param_groups for tensor in group["params"]}
        for name in [name for name, (_, tensor) in self._parameters.items() if id(tensor) not in own]:
            saved["state"].pop(name, None)
        state = {
            name: _like_entry(live["state"].get(name, {}), entry, self._parameters[name][1])
            for name, entry in saved["state"].items()
            if name in self._parameters
        }
        groups = [
            {key: ... for key in found} | {"params": own["params"]}
            for own, found in zip(live["param_groups"], saved["param_groups"], strict=True)
        ]
        return dict.fromkeys(saved, ...) | {"state": state, "param_groups": groups}

    def _check_groups(self, live: list[Any], saved: list[Any]) -> None:
        places = [
            {name: n for n, group in enumerate(groups) for name in group.get("params", ())}
            for groups in (live, saved)
        ]
        moved = sorted({str(name) for name, _ in places[0].items() ^ places[1].items()})
        if moved or len(live) != len(saved):
            what = f"{listed(moved)} was in another, or in none" if moved else f"there were {len(saved)}"
            refusal = Refusal(
                f"the optimizer's groups of parameters are not the saved ones: {what}; make it as the run did",
                "mismatch",
            )
            refusal.path = self.path
            raise refusal

    def apply(self, restored: Any) -> Any:
        if (parameters := self._parameters) is None:
            self.value.load_state_dict(restored)
            return self.value
        own_groups = self._state_dict()["param_groups"]
        groups = [
            own | group | {"params": own["params"]}
            for own, group in zip(own_groups, restored["param_groups"], strict=True)
        ]
        state = {
            parameters[name][0] if name in parameters else name: entry
            for name, entry in restored["state"].items()
        }
        self._load(restored | {"state": state, "param_groups": groups}, dict(parameters.values()))
        # torch casts all state to its parameter's dtype, which would round float32 moments of bfloat16 weights.
        for name in restored["state"].keys() & parameters.keys():
            loaded = self._inner.state.get(parameters[name][1], {})
            for key, tensor in restored["state"][name].items():
                if (
                    key != "step"
                    and torch.is_tensor(tensor)
                    and getattr(loaded.get(key), "dtype", tensor.dtype) != tensor.dtype
                ):
                    loaded[key] = tensor.to(loaded[key].device)
        return self.value


def _like_entry(live: dict[Any, Any], saved: Any, parameter: Any) -> Any:
    """A new optimizer has no state yet. What has the parameter's shape takes its device, sharding and memory order."""
    if type(saved) is not dict:
        return ...
    template, like = _frameworks.named("torch").template(parameter), {}
    for key, each in saved.items():
        like[key] = with_live_tensors(live.get(key), each)
        if like[key] is ... and key != "step" and type(each) is Array and each.shape == template.shape:
            like[key] = template._replace(dtype=each.dtype)
    return like
