"""The arrays that stay on a vehicle. The store carries them among what it remembers."""

from collections.abc import Mapping
from typing import Any

from aptevs_flwr.learning.models.layout import Layout, Named, Role
from aptevs_flwr.support.packing import unpack

_KEY = "private"


class PrivateArrays:
    def __init__(self, layout: Layout, first_model: Mapping[str, Any]) -> None:
        self.first: Named = {name: first_model[name] for name in layout.named(Role.PRIVATE)}

    def among(self, states: dict[str, Any]) -> Named:
        return states.get(_KEY, self.first)

    def keep(self, states: dict[str, Any], model: Named) -> None:
        if self.first:
            states[_KEY] = {name: model[name] for name in self.first}

    def of(self, vehicle: int, stored: dict[int, bytes]) -> Named:
        has_own = self.first and vehicle in stored
        return self.among(unpack(stored[vehicle])) if has_own else self.first
