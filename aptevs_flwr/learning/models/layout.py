"""What each array of a model is called, and what becomes of it."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Self

import numpy as np

from aptevs_flwr.support.errors import InputError

Weights = list[np.ndarray]
Named = dict[str, np.ndarray]


class Role(StrEnum):
    """What becomes of one of a model's arrays."""

    TRAINED = "trained"
    """Sent, compressed, charged, and merged by the rule."""
    BUFFER = "buffer"
    """Such as BatchNorm's statistics: sent whole, charged and merged."""
    FROZEN = "frozen"
    """Every vehicle has it already, so it is never sent or charged."""
    PRIVATE = "private"
    """It stays on the vehicle, so it is never sent or charged."""
    AUXILIARY = "auxiliary"
    """A transform's own: sent, compressed, charged and averaged."""


_SENT = (Role.TRAINED, Role.BUFFER, Role.AUXILIARY)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One array of a model, without its values."""

    name: str
    role: Role
    shape: tuple[int, ...]
    dtype: str
    tied_to: str | None = None  # the earlier entry that is the same array
    narrow_type: str | None = None  # the model's own, where NumPy lacks it and holds float32
    is_constant: bool = False  # a buffer that a trial fit left as it was

    @classmethod
    def of(cls, name: str, array: np.ndarray, role: Role, tied_to: str | None = None) -> Self:
        """The entry that describes this array."""
        return cls(name=name, role=role, shape=array.shape, dtype=array.dtype.name, tied_to=tied_to)

    @property
    def is_sent(self) -> bool:
        """Whether messages hold it. A tied array goes under its first name alone."""
        return self.role in _SENT and not self.tied_to

    @property
    def count(self) -> int:
        """Of its numbers."""
        return math.prod(self.shape)

    @property
    def bits(self) -> int:
        """Its size in the model's own type."""
        if self.narrow_type:
            return (8 if self.narrow_type.startswith("float8") else 16) * self.count
        return 8 * np.dtype(self.dtype).itemsize * self.count


@dataclass(frozen=True)
class Layout:
    """`entries` follows the model's `state_dict`, and then come the auxiliary arrays.

    Messages and checkpoints hold the `sent` ones, in that order. Those are a run's "weights".
    """

    entries: tuple[Entry, ...]

    @cached_property
    def sent(self) -> list[Entry]:
        """The entries of the arrays in a message, in their order."""
        return [entry for entry in self.entries if entry.is_sent]

    @property
    def names(self) -> list[str]:
        """Of the arrays in a message."""
        return [entry.name for entry in self.sent]

    @cached_property
    def dtypes(self) -> list[np.dtype]:
        """Of the arrays in a message."""
        return [np.dtype(entry.dtype) for entry in self.sent]

    @cached_property
    def trained(self) -> list[bool]:
        """For each array in a message, whether gradients move it."""
        return [entry.role is Role.TRAINED for entry in self.sent]

    @cached_property
    def model_length(self) -> int:
        """How many of the weights are the model's own, and not auxiliary."""
        return len(self.places(Role.TRAINED, Role.BUFFER))

    def places(self, *roles: Role) -> list[int]:
        """Where the arrays with these roles stand among the weights."""
        return [place for place, entry in enumerate(self.sent) if entry.role in roles]

    def named(self, role: Role) -> list[str]:
        """The names of all arrays with this role, whether or not they are sent."""
        return [entry.name for entry in self.entries if entry.role is role and not entry.tied_to]

    def bits(self, *roles: Role) -> int:
        """The size of the sent arrays with these roles."""
        return sum(self.sent[place].bits for place in self.places(*roles))

    @property
    def model_bits(self) -> int:
        """Of all that a fit can change, whether it is sent or not."""
        return sum(entry.bits for entry in self.fitted)

    @cached_property
    def fitted(self) -> list[Entry]:
        """The arrays that an engine takes and gives."""
        roles = (Role.TRAINED, Role.BUFFER, Role.PRIVATE)
        return [entry for entry in self.entries if entry.role in roles and not entry.tied_to]

    def count(self, *roles: Role) -> int:
        """The numbers in the sent arrays with these roles."""
        return sum(self.sent[place].count for place in self.places(*roles))

    def fits(self, weights: Weights) -> bool:
        """Whether these arrays have the shapes and the types of a message."""
        expected = [(entry.shape, entry.dtype) for entry in self.sent]
        return [(array.shape, array.dtype.name) for array in weights] == expected

    def with_auxiliary(self, arrays: Mapping[str, np.ndarray]) -> Self:
        """With the transforms' own arrays at its end."""
        added = (Entry.of(name, array, Role.AUXILIARY) for name, array in arrays.items())
        return replace(self, entries=(*self.entries, *added))

    def matching(self, key: str, patterns: Sequence[str]) -> set[str]:
        """The names that these shell patterns match, each with all the names that it is tied to."""
        first_names = {entry.name: entry.tied_to or entry.name for entry in self.entries}
        found: set[str] = set()
        for pattern in patterns:
            if not (matches := [name for name in first_names if fnmatchcase(name, pattern)]):
                raise InputError(
                    f"{key}: no array matches {pattern}; there are {', '.join(first_names):.300}"
                )
            found |= {first_names[name] for name in matches}
        return {name for name, first in first_names.items() if first in found}

    def with_private(self, patterns: Sequence[str]) -> Self:
        """With the arrays that match these patterns kept on the vehicle."""
        names = self.matching("model.private", patterns)
        entries = tuple(
            replace(e, role=Role.PRIVATE) if e.name in names and e.role is not Role.FROZEN else e
            for e in self.entries
        )
        layout = replace(self, entries=entries)
        if names and not any(layout.trained):
            raise InputError("model.private leaves no trained array to be shared")
        return layout

    def with_constants(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> Self:
        """Marks the buffers that are the same before and after a trial fit."""
        same = {
            name
            for name in self.named(Role.BUFFER)
            if before[name].tobytes() == after[name].tobytes()
        }
        entries = (replace(entry, is_constant=entry.name in same) for entry in self.entries)
        return replace(self, entries=tuple(entries))

    def fitted_from(self, weights: Weights, private: Mapping[str, np.ndarray]) -> Weights:
        """The arrays that an engine takes, from a message's and a vehicle's private ones."""
        known = {**dict(zip(self.names, weights, strict=False)), **private}
        return [known[entry.name] for entry in self.fitted]

    def weights_in(self, model: Mapping[str, np.ndarray]) -> Weights:
        """Of a whole model's arrays, those that are sent."""
        return [model[entry.name] for entry in self.sent[: self.model_length]]

    def whole(self, weights: Weights, unsent: Mapping[str, np.ndarray]) -> Named:
        """The model's `state_dict`, given the arrays that are not among the weights."""
        known = {**unsent, **dict(zip(self.names, weights, strict=False))}
        own = (entry for entry in self.entries if entry.role is not Role.AUXILIARY)
        return {entry.name: known[entry.tied_to or entry.name] for entry in own}


def digest(arrays: Mapping[str, np.ndarray]) -> str:
    total = hashlib.sha256()
    for array in arrays.values():
        total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()
