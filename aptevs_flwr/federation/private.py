"""The arrays that stay on a vehicle. The store carries them among what it remembers."""

from collections.abc import Mapping
from typing import Any

from aptevs_flwr.learning.models.layout import Layout, Named, Role
from aptevs_flwr.support.packing import unpack

_KEY = "private"


class PrivateArrays:
    """Finds them in a vehicle's states, and starts a newcomer from the first model's."""

    def __init__(self, layout: Layout, first_model: Mapping[str, Any]) -> None:
        self.first: Named = {name: first_model[name] for name in layout.named(Role.PRIVATE)}

    def among(self, states: dict[str, Any]) -> Named:
        """Those in one vehicle's unpacked states."""
        return states.get(_KEY, self.first)

    def keep(self, states: dict[str, Any], model: Named) -> None:
        """Puts those of a trained model into its vehicle's states."""
        if self.first:
            states[_KEY] = {name: model[name] for name in self.first}

    def of(self, vehicle: int, stored: dict[int, bytes]) -> Named:
        """This vehicle's, from the store's packed states."""
        has_own = self.first and vehicle in stored
        return self.among(unpack(stored[vehicle])) if has_own else self.first
