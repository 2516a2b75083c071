"""A torch module's arrays: their layout, and getting them in and out."""

import copy
import hashlib
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import nn

from aptevs_flwr.learning.data.base import Trial
from aptevs_flwr.learning.models.layout import Entry, Layout, Named, Role, Weights
from aptevs_flwr.support.errors import InputError
from aptevs_flwr.support.seeding import global_generators

_MOVES = "_moves_without_gradients"
_FROZEN = WeakValueDictionary[Any, torch.Tensor]()  # by their contents


def _role(tensor: torch.Tensor) -> Role:
    if tensor.requires_grad:
        return Role.TRAINED
    is_frozen = isinstance(tensor, nn.Parameter) and not hasattr(tensor, _MOVES)
    return Role.FROZEN if is_frozen else Role.BUFFER


def _narrow_type(tensor: torch.Tensor) -> str | None:
    name = str(tensor.dtype).removeprefix("torch.")
    return name if name.startswith(("bfloat16", "float8")) else None


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """A type that NumPy lacks becomes float32, which holds each of its values exactly."""
    tensor = tensor.detach().cpu()
    return (tensor.float() if _narrow_type(tensor) else tensor).numpy()


def as_state_dict(arrays: Named, layout: Layout) -> dict[str, torch.Tensor]:
    """In the model's own types. Nothing else is copied, since the frozen part may be large."""
    narrow = {e.name: getattr(torch, e.narrow_type) for e in layout.entries if e.narrow_type}
    found = {name: torch.from_numpy(np.require(a, requirements="W")) for name, a in arrays.items()}
    return found | {name: found[name].to(dtype) for name, dtype in narrow.items()}


def _entry(name: str, tensor: Any, first_name: str) -> Entry:
    if not isinstance(tensor, torch.Tensor) or tensor.is_quantized or tensor.is_sparse:
        raise InputError(
            f"model: {name} in its state_dict is no plain tensor. Hold quantised or sparse weights"
            " as plain parameters, such as int8 ones with requires_grad=False"
        )
    return Entry(
        name=name,
        role=_role(tensor),
        shape=tuple(tensor.shape),
        dtype=as_array(tensor.new_empty(0)).dtype.name,
        tied_to=None if first_name == name else first_name,
        narrow_type=_narrow_type(tensor),
    )


def layout_of(module: nn.Module) -> Layout:
    first_names: dict[int, str] = {}
    entries = (
        _entry(name, tensor, first_names.setdefault(id(tensor), name))
        for name, tensor in module.state_dict(keep_vars=True).items()
    )
    return Layout(tuple(entries))


def fitted(module: nn.Module) -> dict[str, torch.Tensor]:
    """The tensors that a fit can change. A tied one stands once, under its first name."""
    found: dict[int, tuple[str, torch.Tensor]] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        if _role(tensor) is not Role.FROZEN:
            found.setdefault(id(tensor), (name, tensor))
    return dict(found.values())


def frozen(module: nn.Module) -> Named:
    tensors = module.state_dict()
    return {name: as_array(tensors[name]) for name in layout_of(module).named(Role.FROZEN)}


def get_weights(module: nn.Module) -> Weights:
    return [as_array(tensor).copy(order="C") for tensor in fitted(module).values()]


def named_weights(module: nn.Module) -> Named:
    return dict(zip(fitted(module), get_weights(module), strict=True))


def set_weights(module: nn.Module, weights: Weights) -> None:
    with torch.no_grad():
        for tensor, array in zip(fitted(module).values(), weights, strict=True):
            tensor.copy_(torch.tensor(array))


def copy_of(module: nn.Module, shares_frozen: bool = True) -> nn.Module:
    """Unlike torch's own deep copy, it keeps what the model has noted on its parameters."""
    parameters = list(module.parameters())
    memo: dict[int, Any] = {
        id(p): p for p in parameters if shares_frozen and _role(p) is Role.FROZEN
    }
    copied = copy.deepcopy(module, memo)
    for parameter in parameters:
        twin = memo.get(id(parameter), parameter)
        if twin is not parameter:
            vars(twin).update(copy.deepcopy(vars(parameter), memo))
    return copied


def share_frozen(module: nn.Module) -> None:
    """With every other module of this process that has the same frozen arrays."""
    for parameter in module.parameters():
        if _role(parameter) is Role.FROZEN and parameter.is_cpu:
            contents = hashlib.sha256(np.ascontiguousarray(as_array(parameter)).data).digest()
            key = (contents, parameter.dtype, parameter.shape, parameter.stride())
            parameter.data = _FROZEN.setdefault(key, parameter).data


def after_trial(module: nn.Module, trial: Trial) -> nn.Module:
    """A copy whose trained parameters have moved, and that has then seen a batch in training."""
    probe = copy_of(module, shares_frozen=False).train()
    with global_generators(0), torch.no_grad():
        for parameter in probe.parameters():
            if parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter), alpha=0.01)
        trial(probe, 2)
    return probe


def mark_moving(module: nn.Module, trial: Trial) -> None:
    """A parameter without gradients is not frozen if `forward` moves it, as with a teacher."""
    if not layout_of(module).named(Role.FROZEN):
        return
    probe = after_trial(module, trial)
    for parameter, after in zip(module.parameters(), probe.parameters(), strict=True):
        if not parameter.requires_grad and not np.array_equal(as_array(parameter), as_array(after)):
            setattr(parameter, _MOVES, True)
