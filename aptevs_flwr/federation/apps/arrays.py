"""An app's first weights, from whatever holds them, and the role of each array."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aptevs_flwr.learning.models.layout import Entry, Layout, Named, Role

_STATISTICS = ("running_mean", "running_var", "moving_mean", "moving_variance", "batch_stats")


def named_arrays(made: Any) -> Named:
    """From a torch or Keras model, a state_dict, an ArrayRecord or a list of arrays."""
    for getter in ("state_dict", "get_weights"):
        made = getattr(made, getter)() if hasattr(made, getter) else made
    arrays = {}
    for name, part in made.items() if isinstance(made, Mapping) else enumerate(made):
        if hasattr(part, "detach"):
            from aptevs_flwr.learning.models import tensors

            part = tensors.as_array(part)
        arrays[str(name)] = np.array(part.numpy() if hasattr(part, "numpy") else part)
    return arrays


def layout_of(made: Any, arrays: Named) -> Layout:
    """A torch or Keras model says what each array is. Otherwise names and values have to."""
    if hasattr(made, "named_parameters"):
        from aptevs_flwr.learning.models import tensors

        return tensors.layout_of(made)
    buffers = _statistics_among(arrays)
    if hasattr(made, "non_trainable_weights"):
        untrained = set(map(id, made.non_trainable_weights))
        pairs = zip(arrays, made.weights, strict=False)
        buffers |= {name for name, weight in pairs if id(weight) in untrained}
    entries = (
        Entry.of(name, array, Role.BUFFER if name in buffers else Role.TRAINED)
        for name, array in arrays.items()
    )
    return Layout(tuple(entries))


def _statistics_among(arrays: Named) -> set[str]:
    names = list(arrays)
    values = list(arrays.values())
    found = {
        name
        for name, array in arrays.items()
        if array.dtype.kind != "f" or any(word in name for word in _STATISTICS)
    }
    for place in range(len(values) - 1):
        if _starts_statistics(values[max(place - 2, 0) : place], values[place : place + 3]):
            found |= set(names[place : place + 2])
    return found


def _starts_statistics(before: list[np.ndarray], following: list[np.ndarray]) -> bool:
    """BatchNorm's mean and variance precede its counter, or are fresh like its scale and shift."""
    mean, variance, *rest = following
    if mean.ndim != 1 or mean.shape != variance.shape or variance.dtype.kind != "f":
        return False
    if rest and not rest[0].ndim and rest[0].dtype.kind == "i":
        return True
    four = [*before, mean, variance]
    fresh = [np.full(mean.shape, value) for value in (1, 0, 0, 1)]
    return len(four) == len(fresh) and all(map(np.array_equal, four, fresh))


def with_role(layout: Layout, role: Role, key: str, patterns: Sequence[str] | None) -> Layout:
    """The user's own word on which arrays have this role replaces what was found."""
    if patterns is None:
        return layout
    names = layout.matching(key, patterns)
    entries = []
    for entry in layout.entries:
        if entry.name in names:
            entry = replace(entry, role=role)
        elif entry.role is role:
            entry = _as_ordinary(entry)
        entries.append(entry)
    return Layout(tuple(entries))


def _as_ordinary(entry: Entry) -> Entry:
    is_float = np.dtype(entry.dtype).kind == "f"
    return replace(entry, role=Role.TRAINED if is_float else Role.BUFFER)


def contradicted(layout: Layout, sent: Named, returned: Named) -> list[str]:
    """The arrays that a fit moved though they are frozen, or moved apart though they are tied."""
    expected = {e.name: sent[e.name] for e in layout.entries if e.role is Role.FROZEN}
    expected |= {e.name: returned[e.tied_to] for e in layout.entries if e.tied_to}
    return [
        name
        for name, array in expected.items()
        if not np.array_equal(returned[name], array, equal_nan=True)
    ]


def loosened(layout: Layout, names: list[str]) -> Layout:
    """With these arrays neither frozen nor tied."""
    entries = []
    for entry in layout.entries:
        if entry.name in names:
            entry = replace(entry, tied_to=None)
        if entry.role is Role.FROZEN and (entry.tied_to or entry.name) in names:
            entry = _as_ordinary(entry)
        entries.append(entry)
    return Layout(tuple(entries))
