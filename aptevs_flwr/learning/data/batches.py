"""A batch may be any nest of tensors, as a user's collate function makes it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch


def mapped(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """A batch, with the function applied to each tensor in its lists and dicts."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {key: mapped(function, part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(function, part) for part in value)
    return value
