"""All that a Flower strategy remembers, as plain data. Flower has no interface for this."""

import inspect
import logging
import sys
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord
from flwr.common import Parameters
from flwr.server.strategy import Strategy
from flwr.serverapp.strategy import Strategy as MessageApiStrategy

from aptevs_flwr.federation.wire import LazyParameters, weights_of
from aptevs_flwr.support.packing import pack

_COLLECTIONS = {"list": list, "tuple": tuple}


def layers_of(strategy: Any) -> list[Any]:
    """The strategy, the one that it wraps, and so on."""
    inner = getattr(strategy, "strategy", None)
    wraps = isinstance(inner, Strategy | MessageApiStrategy)
    return [strategy, *layers_of(inner)] if wraps else [strategy]


def holds_arrays(captured: Any) -> bool:
    if isinstance(captured, dict):
        return any(map(holds_arrays, captured.values()))
    if isinstance(captured, list | tuple):
        return any(map(holds_arrays, captured))
    return isinstance(captured, np.ndarray)


def capture(value: Any, name: str = "it") -> tuple[str, Any]:
    """Raises TypeError for a part that could not be restored."""
    torch = sys.modules.get("torch")
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return "own", capture(dict(value.state_dict()), name)
    if isinstance(value, Strategy | MessageApiStrategy):
        return "strategy", {key: capture(part, key) for key, part in vars(value).items()}
    if isinstance(value, ArrayRecord):
        return "record", {key: array.numpy() for key, array in value.items()}
    if isinstance(value, Parameters):
        return "parameters", weights_of(value)
    if torch and isinstance(value, torch.Tensor):
        return "tensor" if value.is_cpu else "gpu tensor", value.detach().cpu().numpy()
    if inspect.isroutine(value) or isinstance(value, type | partial | PurePath | logging.Logger):
        return "as built", None
    if type(value) is dict:
        return "dict", {key: capture(part, name) for key, part in value.items()}
    if type(value) in _COLLECTIONS.values():
        return type(value).__name__, [capture(part, name) for part in value]
    try:
        pack(value)
    except TypeError:
        raise TypeError(f"{name} holds a {type(value).__name__}") from None
    return "plain", value


def restore(built: Any, stored: tuple[str, Any], name: str = "it") -> Any:
    """The stored value. Objects are changed in place, so what refers to them still does."""
    kind, content = stored
    if built is None and kind in ("own", "strategy", "as built"):
        raise TypeError(f"{name} is made only during the run")
    if kind == "own":
        built.load_state_dict(restore(None, content, name))
    elif kind == "strategy":
        vars(built).update(restore(vars(built), ("dict", content)))
    elif kind == "record":
        return ArrayRecord({key: Array(array) for key, array in content.items()})
    elif kind == "parameters":
        return LazyParameters(content)
    elif kind in ("tensor", "gpu tensor"):
        import torch  # an edge does without it, unless its rule does not

        on_gpu = kind == "gpu tensor" and torch.cuda.is_available()
        tensor = torch.tensor(content, device="cuda" if on_gpu else "cpu")
        if getattr(built, "shape", None) != tensor.shape or not hasattr(built, "copy_"):
            return tensor
        built.data = tensor.to(built.device)
    elif kind == "dict":
        known = built if isinstance(built, dict) else {}
        return {key: restore(known.get(key), part, str(key)) for key, part in content.items()}
    elif kind in _COLLECTIONS:
        known = dict(enumerate(built)) if isinstance(built, list | tuple) else {}
        return _COLLECTIONS[kind](
            restore(known.get(i), part, name) for i, part in enumerate(content)
        )
    return content if kind == "plain" else built
