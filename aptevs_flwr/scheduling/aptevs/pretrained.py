"""AptEVS's network, trained beforehand by `aptevs pretrain` and then only asked."""

import json
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from aptevs_flwr.scheduling.aptevs.agent import STATE_SIZE, state_vector
from aptevs_flwr.scheduling.aptevs.phases import FTP, Action
from aptevs_flwr.scheduling.base import Observation, Scenario, Scheduler
from aptevs_flwr.settings.base import Count, Fraction, Section, validate
from aptevs_flwr.support.errors import InputError


class Network(Section):
    """One for prices under which delay has this share of the cost."""

    delay_share: Fraction  # of the prices that it was trained at
    layers: Annotated[list[tuple[list[list[float]], list[float]]], Field(min_length=1)]


class Networks(Section):
    """The file that `aptevs pretrain` writes."""

    kind: Literal["aptevs networks, trained on a surrogate"]
    format: Literal[1]
    training: dict[str, Any]
    largest: tuple[Count, Count]
    state_range: tuple[list[float], list[float]]
    networks: Annotated[list[Network], Field(min_length=1)]


def delay_share(scenario: Scenario) -> float:
    """Of what a round with everything scheduled costs in delay and energy."""
    road = scenario.road
    price = scenario.prices.cost
    delay = price(0, road.reference_delay_s, 0)
    energy = price(0, 0, road.reference_energy_j)
    return delay / (delay + energy) if delay else 0.0


class Pretrained(Scheduler):
    """The state has no prices, so there is a network for each set, and the nearest is taken."""

    phase = FTP

    def __init__(self, networks_file: str | None) -> None:
        self.networks_file = networks_file

    def start(self) -> None:
        shipped = resources.files(__package__) / "pretrained.json"
        path = Path(self.networks_file) if self.networks_file else shipped
        try:
            stored = validate(Networks, json.loads(path.read_bytes()))
            share = delay_share(self.scenario)
            nearest = min(stored.networks, key=lambda network: abs(network.delay_share - share))
            self.layers = [
                tuple(np.array(part, np.float32) for part in layer) for layer in nearest.layers
            ]
            self.largest = stored.largest
            self.state_range = np.array(stored.state_range, np.float32)
            self._values(np.zeros(STATE_SIZE))
        except OSError as error:
            raise InputError(f"scheduler.networks_file: {path}: {error.strerror}") from None
        except (ValueError, InputError) as error:
            raise InputError(
                f"scheduler.networks_file: {path} is no file of `aptevs pretrain`: {error!s:.200}"
            ) from None

    def _values(self, state: np.ndarray) -> np.ndarray:
        """A road beyond those of the training is taken as the nearest of them."""
        values = state.clip(*self.state_range)
        for weight, bias in self.layers[:-1]:
            values = np.maximum(weight @ values + bias, 0)
        weight, bias = self.layers[-1]
        return (weight @ values + bias).reshape(self.largest)

    def decide(self, observation: Observation) -> Action:
        scenario = self.scenario
        values = self._values(state_vector(observation, scenario))[
            : scenario.max_m, : scenario.max_n
        ]
        m, n = (int(index) + 1 for index in np.unravel_index(values.argmax(), values.shape))
        return m * scenario.max_m // len(values), n  # on a longer road, the same share of edges
