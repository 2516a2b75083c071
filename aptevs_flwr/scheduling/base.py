"""What a scheduler and its policies are told, and what they answer."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from aptevs_flwr.road.views import RoadFacts, Vehicles
from aptevs_flwr.scheduling.cost import Prices
from aptevs_flwr.settings.schema import Stop
from aptevs_flwr.support.packing import register_record


@dataclass(frozen=True, kw_only=True)
class Grant:
    """What vehicles may use: in each part, one number for all, one for each, or None as usual."""

    bandwidth_hz: ArrayLike | None = None
    power_w: ArrayLike | None = None
    cpu_share: ArrayLike | None = None
    steps: ArrayLike | None = None
    bits: ArrayLike | None = None  # for each number of the update


class Estimate(NamedTuple):
    """What a grant should cost each vehicle, where it now is. It knows no random draw."""

    compute_s: np.ndarray
    upload_s: np.ndarray
    energy_j: np.ndarray
    download_s: np.ndarray

    @property
    def total_s(self) -> np.ndarray:
        return self.download_s + self.compute_s + self.upload_s


@dataclass(frozen=True)
class Scenario:
    """What the cloud knows before the first round. It holds no seed."""

    max_m: int
    max_n: int
    edge_rounds: int
    spacing_m: float
    bandwidth_hz: float  # of one edge
    upload_deadline_s: float | None
    model_bits: float
    cycles_per_sample: float
    prices: Prices
    adc_base: float
    stop: Stop
    road: RoadFacts
    upload_bits: float = 0.0  # of an update, unless a grant sets its bits
    round_length: float = 1.0  # of a round of `edge_rounds`, as its ADC is charged
    estimate: Any = None  # called with vehicles and a grant, it returns an Estimate
    sets_steps: bool = True  # whether a grant may; a user's app runs its own loop
    block_hz: float = 0.0  # if not 0, grants are rounded to whole blocks of this width
    multicast: bool = False  # whether vehicles that start together share one download
    reports_losses: bool = True  # under privacy, no vehicle does


@dataclass(frozen=True)
class Observation:
    """The road and the model before a cloud round; statistics are of the connected vehicles."""

    round: int
    time_s: float
    accuracy: float
    loss: float
    connected: np.ndarray  # per edge
    arrival_rate: float
    speed_mean: float
    speed_std: float
    samples_mean: float
    samples_std: float
    skew_mean: float
    skew_std: float
    vehicles: Vehicles


@dataclass(frozen=True)
class Decision:
    """A scheduler's answer for one cloud round. A plain `(m, n)` will do too."""

    m: int
    """How many edges work."""
    n: Any
    """How many vehicles work at once at each of them: one number, or one for each edge."""
    edges: tuple[int, ...] | None = None
    """Which edges those are, where the first m are not wanted."""
    _: KW_ONLY
    edge_rounds: int | None = None
    """Replaces `train.edge_rounds` for this round."""
    deadline_s: float | None = None
    """Replaces `timing.deadline_s` for this round, where the timing has one."""

    def __post_init__(self) -> None:
        """Lists and arrays become tuples, so that decisions can be compared and stored."""
        for name in ("n", "edges"):
            value = getattr(self, name)
            if isinstance(value, np.ndarray):
                value = value.tolist()
            vars(self)[name] = tuple(value) if isinstance(value, list) else value

    def seats(self) -> dict[int, int]:
        """How many vehicles may work at once at each edge."""
        counts = np.broadcast_to(self.n, self.m).tolist()
        return dict(zip(self.edges or range(self.m), counts, strict=True))


register_record(Decision, vars)
register_record(Grant, vars)


@dataclass(frozen=True)
class Feedback:
    """A finished round. `uploads` has the columns of uploads.csv, and `number`, the vehicle's."""

    decision: Decision
    adc: float
    delay_s: float
    energy_j: float
    cost: float
    uploads: dict[str, np.ndarray]
    before: Observation
    after: Observation


class Component:
    """The part that schedulers and policies share. The cloud sets `scenario` and `rng`."""

    scenario: Scenario
    rng: np.random.Generator

    def start(self) -> None:
        """Called once, before the first round or `load_state_dict`."""

    def learn(self, feedback: Feedback) -> float | None:
        """Called after each cloud round. A scheduler may return a reward, to be recorded."""
        return None

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps: by default every attribute, which must then be plain data."""
        return {name: value for name, value in vars(self).items() if name != "scenario"}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class Scheduler(Component):
    phase = ""  # recorded with each decision

    def decide(self, observation: Observation) -> Decision | tuple[int, int]:
        raise NotImplementedError("a Scheduler needs a decide(observation) method")


class Selection(Component):
    def select(self, vehicles: Vehicles, n: int) -> Any:
        """The rows of the vehicles that train in this edge round: at most n of each edge."""
        raise NotImplementedError("a Selection needs a select(vehicles, n) method")


class Allocation(Component):
    def allocate(self, vehicles: Vehicles, band_hz: np.ndarray) -> Grant:
        """For vehicles that start now. `band_hz` is what each one's edge has to give out."""
        return Grant()


class JointScheduler(Scheduler, Selection, Allocation):
    """One object for a whole method. Its `select` and `allocate` replace the default policies."""


class Bandwidth(Component):
    def share(self, vehicles: Vehicles) -> Any:
        """A positive weight for each vehicle; each edge divides its band in proportion."""
        raise NotImplementedError("a Bandwidth needs a share(vehicles) method")


class Frequency(Component):
    def pace(self, vehicles: Vehicles, bandwidth_hz: np.ndarray) -> Any:
        """The share of its full CPU frequency, in (0, 1], at which each vehicle trains."""
        raise NotImplementedError("a Frequency needs a pace(vehicles, bandwidth_hz) method")
