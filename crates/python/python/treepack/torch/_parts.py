"""The kinds of object in a run's state, and how each is saved and restored."""

import collections
from typing import Any

import numpy as np
import torch

from .. import _frameworks, _optimizers
from .._engine import Array, Node
from .._errors import Refusal, listed

_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
_SMALL = 1 << 20


def is_stateful(value: Any) -> bool:
    return not isinstance(value, type) and all(
        callable(getattr(value, name, None)) for name in ("state_dict", "load_state_dict")
    )


def child_of(saved: Any, key: Any) -> Any:
    """In a plain tree. `None` if there is none."""
    content = saved.content if type(saved) is Node else saved
    if type(content) is list:
        return content[key] if type(key) is int and key < len(content) else None
    return content.get(key) if type(content) is dict else None


class Part:
    """One object. By default it is saved as it is, and replaced by what was saved."""

    # Whether every rank needs it on another count of processes, even if the ranks had different ones.
    is_shared = False

    def __init__(self, value: Any, path: str) -> None:
        self.value, self.path = value, path

    def dump(self) -> Any:
        return self.value

    def like(self, saved: Any) -> Any:
        """What to restore into, given the saved plain tree."""
        return ...

    def apply(self, restored: Any) -> Any:
        """Gives what then stands in the object's place."""
        return restored


class Tensor(Part):
    @staticmethod
    def takes(value: Any) -> bool:
        return isinstance(value, torch.Tensor) or (type(value) is np.ndarray and not value.dtype.hasobject)

    @property
    def is_shared(self) -> bool:  # type: ignore[override]
        return bool(getattr(self.value, "requires_grad", False))

    def like(self, saved: Any) -> Any:
        return self.value


class Stateful(Part):
    """A new object's state need not have the shape of the saved one, so it takes whatever was saved."""

    def dump(self) -> Any:
        return self.value.state_dict()

    def like(self, saved: Any) -> Any:
        return _with_live_tensors(self.value.state_dict(), saved)

    def apply(self, restored: Any) -> Any:
        self.value.load_state_dict(restored)
        return self.value


def _with_live_tensors(live: Any, saved: Any) -> Any:
    """`...`, but for the live tensors that fit and are worth filling in place, as an average of the weights is."""
    if isinstance(live, torch.Tensor):
        is_worth_it = (
            not live.is_cpu or live.nbytes > _SMALL or type(live) not in (torch.Tensor, torch.nn.Parameter)
        )
        dtype = str(live.dtype).removeprefix("torch.")
        fits = type(saved) is Array and (saved.dtype, saved.shape) == (dtype, tuple(live.shape))
        return live if fits and is_worth_it else ...
    content = saved.content if type(saved) is Node else saved
    if type(live) in (dict, collections.OrderedDict) and type(content) is dict:
        if any(type(key) in (Array, Node) for key in content):
            return ...
        like: Any = type(live)(
            (key, _with_live_tensors(live.get(key), child)) for key, child in content.items()
        )
        return like if any(child is not ... for child in like.values()) else ...
    if type(live) in (list, tuple) and type(content) is list and len(live) == len(content):
        like = type(live)(map(_with_live_tensors, live, content))
        return like if any(child is not ... for child in like) else ...
    return ...


class Loader(Part):
    """A place in the data. With the loader's own generator, which its state leaves out."""

    def __init__(self, value: Any, path: str) -> None:
        super().__init__(value, path)
        if not is_stateful(value):
            advice = (
                "use torchdata's `StatefulDataLoader` in its place"
                if isinstance(value, torch.utils.data.DataLoader)
                else "give it `state_dict` and `load_state_dict`, or save a `StatefulDataLoader` of torchdata that uses it"
            )
            raise TypeError(f"the {type(value).__name__} at {path} has no state to save; {advice}")
        self._is_loader = isinstance(value, torch.utils.data.DataLoader)

    def dump(self) -> Any:
        state, generator = self.value.state_dict(), self.value.generator if self._is_loader else None
        return {"state": state, "generator": generator and generator.get_state()}

    def apply(self, restored: Any) -> Any:
        self.value.load_state_dict(restored["state"])
        if self._is_loader:
            # That starts its iterator now. Later, that would draw a seed which the unbroken run did not.
            self.value.state_dict()
            if self.value.generator is not None and restored["generator"] is not None:
                self.value.generator.set_state(restored["generator"])
        return self.value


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


class Optimizer(Part):
    """Its parameters go by their names in the run's modules, so that another order cannot mix their states up."""

    is_shared = True

    def __init__(self, value: Any, path: str, modules: list[Module]) -> None:
        super().__init__(value, path)
        self._modules = modules

    def _named(self) -> tuple[dict[str, Any], dict[Any, tuple[int, Any]] | None]:
        """Its state dict, and each parameter's number and tensor by its name."""
        state = self.value.state_dict()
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
            return _with_live_tensors(live, saved)
        self._check_groups(live["param_groups"], saved["param_groups"])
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
        own_groups = self.value.state_dict()["param_groups"]
        groups = [
            own | group | {"params": own["params"]}
            for own, group in zip(own_groups, restored["param_groups"], strict=True)
        ]
        state = {
            parameters[name][0] if name in parameters else name: entry
            for name, entry in restored["state"].items()
        }
        self.value.load_state_dict(restored | {"state": state, "param_groups": groups})
        # torch casts all state to its parameter's dtype, which would round float32 moments of bfloat16 weights.
        for name in restored["state"].keys() & parameters.keys():
            loaded = self.value.state.get(parameters[name][1], {})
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
        like[key] = _with_live_tensors(live.get(key), each)
        if like[key] is ... and key != "step" and type(each) is Array and each.shape == template.shape:
            like[key] = template._replace(dtype=each.dtype)
    return like
