"""Typed, frozen settings. Their defaults are in conf/, their meaning in docs/settings.md."""

import math
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from aptevs_flwr.settings.uses import Argument, Use
from aptevs_flwr.support.errors import InputError

_LARGEST = 1e18  # products of a few settings then stay finite
Positive = Annotated[float, Field(gt=0, le=_LARGEST)]
NonNegative = Annotated[float, Field(ge=0, le=_LARGEST)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Spread = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1, strict=True)]

LIGHT_MODEL = "aptevs_flwr.learning.models.networks.Mlp"
PAPER_MODEL = "aptevs_flwr.learning.models.networks.paper_cnn"
CLASSIFICATION = "aptevs_flwr.learning.objectives.Classification"
BY_VEHICLE = "aptevs_flwr.learning.evaluation.base.ByVehicle"
SGD = "torch.optim.SGD"
UNCOVERED = ", which ε would not cover. privacy.noise_only=true allows that, and states no ε"
MAX_CROSSING_S = 60_000
MAX_EDGE_ROUNDS = 1000
FEWEST_SAMPLES = 2  # of a vehicle with data of its own, since BatchNorm cannot train on one
MAX_VEHICLES_ON_ROAD = 200_000
_TRAFFIC_KINDS = ("poisson", "ring", "trace", "custom")
_LEARNING_METHOD = Use.METHOD | Use.LEARNING | Use.REMOTE


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


class Plugin(Section):
    """Something that `_target_` builds; keys that are not named here are its arguments."""

    model_config = ConfigDict(extra="allow")
    factory: str | None = Field(None, alias="_target_")
    name: str | None = None

    @property
    def label(self) -> str:
        return self.name or (self.factory or "").rpartition(".")[2]


class Windows(Section):
    """The keys of task=trajectory."""

    history: Annotated[Count, Field(ge=2, le=100)]
    horizon: Annotated[Count, Field(le=100)]
    step_s: Annotated[float, Field(ge=0.01, le=3600)]
    test_share: Annotated[float, Field(gt=0, lt=1)]


_Side = Annotated[Count, Field(le=1024)]


class DataFile(Section):
    """The keys that go with task.path."""

    image_size: tuple[_Side, _Side] | _Side | None = None
    label: str | None = None
    vehicle: str | None = None
    ignore: tuple[str, ...] = ()
    include: tuple[str, ...] = ()  # features, though they look like ids
    header: tuple[str, ...] | None = None
    unlabelled: tuple[str, ...] | None = None  # labels that are no class
    exact_labels: bool = False  # whether every spelling is a class of its own
    standardise: bool | Literal["test"] = True  # by the training rows, or by the test rows
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    as_format_3: bool = False  # for a run that began then, whose data must stay what they were


class Task(Plugin):
    name: Literal["fmnist", "mnist", "cifar10", "trajectory", "custom"]
    path: Annotated[str | None, Use.TERMS | Use.LEARNING | Use.PATH]
    mean: tuple[float, ...]
    std: tuple[Positive, ...]
    cycles_per_sample: Positive | None
    model_bits: Positive | None
    cpu_hz: Annotated[Positive, Use.SCENARIO]
    block_hz: Annotated[Positive, Use.SCENARIO]
    upload_deadline_s: Annotated[Positive, Use.SCENARIO]
    target: Positive | None
    light_target: Fraction | None
    loss_delta: Positive
    lazy: bool = False
    collate: str | None = None

    @property
    def is_lazy(self) -> bool:
        return self.lazy or bool(self.collate)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.name == "custom") != (bool(self.path) + bool(self.factory) == 1):
            raise ValueError("task=custom, and only it, takes one of task.path and task._target_")
        keys = {"trajectory": Windows.model_fields, "custom": DataFile.model_fields}
        known = keys.get(self.name, {})
        if not self.factory and (unknown := set(self.model_extra or ()) - set(known)):
            raise ValueError(f"unknown key task.{min(unknown)}")
        if self.is_lazy and not self.factory:
            raise ValueError("task.lazy and task.collate are for a Dataset, as task=module.Class")
        return self


class Model(Plugin):
    factory: Annotated[str | None, Use.SCENARIO | Use.LEARNING] = Field(None, alias="_target_")
    bits: Positive | None
    cycles_per_sample: Positive | None
    private: Annotated[tuple[str, ...], Use.METHOD | Use.LEARNING] = ()


class Attack(Plugin):
    share: Fraction = 0


class Privacy(Plugin):
    noise_only: bool = False  # nothing is withheld or refused, and so no bound is stated


class Evaluating(Plugin):
    share: Annotated[float, Field(ge=0, le=0.9)] = 0  # of a disjoint shard, held out
    samples: Count = 100  # for a vehicle that holds nothing out, from the test set


class Partition(Plugin):
    kind: Literal["classes", "dirichlet", "iid", "edge", "file", "custom"]
    disjoint: bool = False
    path: Annotated[str | None, Use.SCENARIO | Use.LEARNING | Use.PATH] = None
    classes: Count | None = None
    in_order: bool = False  # as in formats 1 and 2: no ids, and no shuffle for a partitioner
    concentration: Positive | None = None
    locality: Annotated[float, Field(ge=0, le=20)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.kind == "custom") != (bool(self.path) + bool(self.factory) == 1):
            raise ValueError("partition=custom takes one of partition.path and partition._target_")
        if self.model_extra and not self.factory:
            raise ValueError(f"unknown key partition.{min(self.model_extra)}")
        if self.kind in ("edge", "custom") and not self.disjoint:
            raise ValueError(f"partition={self.kind} needs partition.disjoint=true")
        if self.disjoint and self.locality:
            raise ValueError("partition.locality is for overlapping shards; try partition=edge")
        return self


class TrafficChange(Section):
    at_s: Positive
    rate_factor: Annotated[float, Field(ge=0, le=10)]
    speed_factor: Annotated[float, Field(ge=0.01, le=10)]


class PoissonTraffic(Section):
    kind: Literal["poisson"]
    arrival_rate: Annotated[float, Field(gt=0, le=100)]
    speed_mean: Positive
    speed_std: NonNegative
    ramp_share: Fraction
    changes: tuple[TrafficChange, ...]

    @property
    def slowest_mps(self) -> float:
        return self.speed_mean - 2 * self.speed_std

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.slowest_mps <= 0:
            raise ValueError(
                "traffic.speed_mean must exceed twice traffic.speed_std, or vehicles would stand"
                " still or reverse (Eq. 7)"
            )
        times = [change.at_s for change in self.changes]
        if times != sorted(set(times)):
            raise ValueError("traffic.changes must be in rising order of at_s")
        return self


class RingTraffic(Section):
    kind: Literal["ring"]
    vehicles: Annotated[Count, Field(le=MAX_VEHICLES_ON_ROAD)]
    speed_mean: NonNegative
    speed_std: NonNegative

    @model_validator(mode="after")
    def _forward(self) -> Self:
        if self.speed_mean < 2 * self.speed_std:
            raise ValueError("traffic.speed_mean must be at least twice traffic.speed_std")
        return self


class OwnTraffic(Plugin):
    kind: Literal["custom"]


class TraceColumns(Section):
    time: str | None = None
    id: str | None = None
    x: str | None = None
    y: str | None = None
    speed: str | None = None


class TraceUnits(Section):
    time: Literal["s", "ms", "us", "ns", "min", "h", "d"] | None = None
    position: Literal["m", "mm", "cm", "km", "ft"] | None = None
    speed: Literal["mps", "kmh", "mph", "knots", "fps"] | None = None


class TraceLayout(Section):
    """What a file may need to be told about itself."""

    coordinates: Literal["auto", "metres", "lonlat", "nmea", "e6", "e7"] = "auto"
    location: str | None = None
    header: tuple[str, ...] | None = None
    columns: TraceColumns = TraceColumns()
    units: TraceUnits = TraceUnits()
    frame_rate: Positive | None = None
    time_format: str | None = None
    contradictions: Annotated[Literal["refuse", "note"], Use.INCIDENTAL | Use.RESUMABLE] = "refuse"


class TraceTraffic(TraceLayout):
    kind: Literal["trace"]
    file: Annotated[str, Use.SCENARIO | Use.PATH]
    start_s: NonNegative
    at_end: Annotated[Literal["error", "loop", "stop"], Use.SCENARIO | Use.RESUMABLE]


class Road(Section):
    edges: Annotated[Count, Field(le=1000)]
    spacing_m: Positive
    offset_m: NonNegative
    sites: Annotated[tuple[tuple[float, float], ...], Field(min_length=1, max_length=1000)] | None
    # A file of sites is read into `sites` as the settings are composed, so a run needs it no more.
    sites_box: Annotated[tuple[float, float, float, float] | None, Use.INCIDENTAL] = None
    sites_where: Annotated[dict[str, str] | None, Use.INCIDENTAL] = None
    sites_in: Annotated[Literal["auto", "lonlat", "road"], Use.INCIDENTAL] = "auto"
    sites_reading: Annotated[str | None, Use.INCIDENTAL] = None
    radius_m: Positive | None
    handover: Literal["relay", "drop"]
    backhaul_bps: Positive
    backhaul_power_w: NonNegative

    @property
    def coverage_m(self) -> float:
        """By default an edge just reaches the ends of its stretch of road."""
        return self.radius_m or math.hypot(self.spacing_m / 2, self.offset_m)


class Channel(Plugin):
    """Without a `_target_` it is the paper's. The defaults serve channels that need no more."""

    blocks: Annotated[Count, Field(le=1000)]
    block_hz: Positive
    upload_deadline_s: Annotated[float, Field(gt=0, le=3600)] | None
    noise_dbm_hz: Annotated[float, Field(ge=-400, le=0)] = -174
    noise_figure_db: Annotated[float, Field(ge=0, le=100)] = 0
    follow_vehicle: bool = True
    environment: Literal["umi", "uma", "highway"] = "umi"
    sight: Literal["los", "nlos", "probability"] = "nlos"
    shadowing: Literal["independent", "correlated", "none"] = "none"
    fading: bool = False
    carrier_ghz: Annotated[float, Field(ge=0.5, le=100)] = 3.5
    protocol_overhead: Annotated[float, Field(ge=0, le=10)] = 0

    @property
    def band_hz(self) -> float:
        return self.blocks * self.block_hz

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if (self.follow_vehicle or self.factory) and self.upload_deadline_s is None:
            raise ValueError("a channel that follows the vehicle needs a channel.upload_deadline_s")
        if self.model_extra and not self.factory:
            raise ValueError(f"unknown key channel.{min(self.model_extra)}")
        return self


class Device(Section):
    """A kind of hardware, as `aptevs profile` measures it."""

    name: str
    share: NonNegative
    cpu_hz: Positive  # the charged cycles that it gets through in a second
    power_w: Positive  # while it trains
    setup_s: NonNegative = 0  # that each fit takes beyond its steps


class Fleet(Section):
    samples: Annotated[Count, Use.SCENARIO | Use.LEARNING]
    samples_spread: Annotated[Spread, Use.SCENARIO | Use.LEARNING]
    cpu_hz: Positive
    cpu_spread: Spread
    capacitance: Positive
    power_dbm: tuple[float, float]
    reveal_labels: Annotated[bool, Use.METHOD]
    devices: Annotated[tuple[Device, ...], Field(min_length=1, max_length=1000)] | None = None
    battery_j: Positive | None = None
    receive_w: NonNegative = 0
    idle_w: NonNegative = 0
    sizes: tuple[int, ...] | None = None  # of disjoint shards; the cloud works them out
    names: tuple[str, ...] | None = None  # that those shards give to generated vehicles

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not -50 <= self.power_dbm[0] <= self.power_dbm[1] <= 80:
            raise ValueError("fleet.power_dbm is [lowest, highest], within -50 to 80")
        if self.devices and not any(device.share for device in self.devices):
            raise ValueError("fleet.devices: every share is 0")
        return self


class Train(Section):
    edge_rounds: Annotated[Count, Field(le=MAX_EDGE_ROUNDS), Use.TERMS | Use.LEARNING]
    epochs: Annotated[Count, Use.TERMS | Use.LEARNING]
    steps: Annotated[Count | None, Use.TERMS | Use.LEARNING]
    charge_epochs: bool
    batch_size: Annotated[Count, Use.METHOD | Use.LEARNING | Use.BUILTIN]
    lr: Annotated[NonNegative, Use.METHOD | Use.LEARNING]
    lr_decay: Annotated[float, Field(gt=0, le=1), Use.METHOD | Use.LEARNING]
    engine: Annotated[Literal["auto", "plain", "batched"], Use.INCIDENTAL | Use.BUILTIN]
    precision: Annotated[Literal["fp32", "bf16"], Use.SCENARIO | Use.BUILTIN]
    # False, so that a run stored without this key resumes on the engine that it began with.
    fused: Annotated[bool, Use.INCIDENTAL] = False
    test_samples: Annotated[Count | None, Use.TERMS | Use.BUILTIN]
    validation_share: Annotated[float, Field(ge=0, le=0.9)] = 0


class Cost(Section):
    alpha: tuple[Fraction, Fraction, Fraction]
    beta: tuple[NonNegative, NonNegative, NonNegative] | None
    adc_base: Annotated[float, Field(gt=1)]

    @model_validator(mode="after")
    def _sums_to_one(self) -> Self:
        if not math.isclose(sum(self.alpha), 1, abs_tol=1e-6):
            raise ValueError("cost.alpha must add up to 1 (Eq. 19)")
        if self.beta and not any(a * b for a, b in zip(self.alpha, self.beta, strict=True)):
            raise ValueError("cost.alpha and cost.beta leave nothing with a price")
        return self


class Stop(Section):
    target: Positive
    max_rounds: Annotated[Count, Use.INCIDENTAL | Use.LIMIT]
    max_time_s: Annotated[Positive | None, Use.TERMS | Use.LIMIT] = None
    max_energy_j: Annotated[Positive | None, Use.TERMS | Use.LIMIT] = None
    loss_delta: Positive
    patience: Annotated[int, Field(ge=0)]


class Runtime(Section):
    kind: Literal["ray", "local", "processes"]
    workers: Count | None
    address: str | None
    peer_timeout_s: Positive
    round_timeout_s: Positive
    absent_edges: Literal["skip", "stop"] = "skip"

    @model_validator(mode="after")
    def _address_is_rays(self) -> Self:
        if self.address and self.kind != "ray":
            raise ValueError("runtime.address names a Ray cluster, and needs runtime=ray")
        return self


class Settings(Section):
    """Each field says what it is for, and so do those in its section that differ from it."""

    seed: Annotated[int, Field(ge=0, strict=True), Use.SEED]
    method: Annotated[str | None, Use.INCIDENTAL]  # only a name
    out: Annotated[str | None, Use.INCIDENTAL | Use.PATH]
    data_dir: Annotated[str | None, Use.INCIDENTAL | Use.PATH]
    code_dirs: Annotated[tuple[str, ...], Use.INCIDENTAL | Use.RESUMABLE]
    device: Annotated[Literal["cpu", "cuda", "auto"], Use.INCIDENTAL | Use.RESUMABLE]
    task: Annotated[
        Task, Use.TERMS | Use.LEARNING | Use.REMOTE, Argument("as_format_3", Use.INCIDENTAL)
    ]
    model: Annotated[
        Model, Use.SCENARIO | Use.REMOTE, Argument("hidden", Use.SCENARIO | Use.BUILTIN)
    ]
    partition: Annotated[Partition, Use.SCENARIO | Use.LEARNING | Use.REMOTE | Use.BUILTIN]
    traffic: Annotated[
        PoissonTraffic | RingTraffic | TraceTraffic | OwnTraffic,
        Field(discriminator="kind"),
        Use.SCENARIO,
    ]
    road: Annotated[Road, Use.SCENARIO]
    channel: Annotated[Channel, Use.SCENARIO, Argument("file", Use.SCENARIO | Use.PATH)]
    fleet: Annotated[Fleet, Use.SCENARIO]
    train: Annotated[Train, Use.TERMS]
    cost: Annotated[Cost, Use.TERMS]
    stop: Annotated[Stop, Use.TERMS]
    scheduler: Annotated[
        Plugin,
        Use.METHOD,
        Argument("warm_start", Use.METHOD | Use.PATH),
        Argument("sb3_file", Use.METHOD | Use.PATH),
        Argument("networks_file", Use.METHOD | Use.PATH),
    ]
    timing: Annotated[Plugin, Use.METHOD]
    selection: Annotated[Plugin, Use.METHOD]
    allocation: Annotated[Plugin, Use.METHOD]
    bandwidth: Annotated[Plugin, Use.METHOD]
    frequency: Annotated[Plugin, Use.METHOD]
    compression: Annotated[Plugin, Use.METHOD | Use.REMOTE]
    download_compression: Annotated[Plugin, _LEARNING_METHOD]
    privacy: Annotated[Privacy, _LEARNING_METHOD]
    attack: Annotated[Attack, Use.SCENARIO | Use.LEARNING | Use.REMOTE]
    evaluation: Annotated[Evaluating, Use.TERMS | Use.LEARNING]
    optimizer: Annotated[Plugin, _LEARNING_METHOD]
    objective: Annotated[Plugin, Use.TERMS | Use.LEARNING | Use.REMOTE]
    correction: Annotated[Plugin, _LEARNING_METHOD]
    transform: Annotated[Plugin, _LEARNING_METHOD]
    vehicle: Annotated[
        Plugin,
        Use.SCENARIO | Use.LEARNING | Use.REMOTE,
        Argument("folder", Use.SCENARIO | Use.PATH),
        Argument("timeout_s", Use.INCIDENTAL | Use.RESUMABLE),
        Argument("evaluate", Use.TERMS),
        Argument("evaluate_config", Use.TERMS),
        Argument("evaluated_partitions", Use.TERMS),
        Argument("metric", Use.TERMS),
        Argument("lower_is_better", Use.TERMS),
    ]
    callback: Annotated[Plugin, Use.INCIDENTAL | Use.RESUMABLE]
    edge_rule: Annotated[Plugin, _LEARNING_METHOD]
    cloud_rule: Annotated[Plugin, Use.METHOD | Use.LEARNING]
    cloud_mixing: Annotated[Fraction, Use.METHOD | Use.LEARNING]
    keep_edge_rule: Annotated[bool, Use.METHOD | Use.LEARNING]
    runtime: Annotated[Runtime, Use.INCIDENTAL | Use.RESUMABLE]

    @model_validator(mode="after")
    def _road_within_limits(self) -> Self:
        traffic = self.traffic
        if isinstance(traffic, PoissonTraffic):
            slowest = traffic.slowest_mps * min([1, *(c.speed_factor for c in traffic.changes)])
            peak_rate = traffic.arrival_rate * max([1, *(c.rate_factor for c in traffic.changes)])
            crossing_s = self.road.edges * self.road.spacing_m / slowest
            if crossing_s > MAX_CROSSING_S or crossing_s * peak_rate > MAX_VEHICLES_ON_ROAD:
                raise ValueError(
                    f"the slowest vehicle takes {crossing_s:,.0f} s to cross the road; the limits"
                    f" are {MAX_CROSSING_S:,} s and {MAX_VEHICLES_ON_ROAD:,} arrivals in that time."
                    " Change traffic.speed_mean, traffic.arrival_rate or road.edges"
                )
        return self

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        traffic = self.traffic
        trajectory = self.task.name == "trajectory"
        if self.classifies and self.stop.target > 1:
            raise ValueError(f"stop.target={self.stop.target:g}: an accuracy is at most 1")
        if self.partition.disjoint and (traffic.kind == "poisson" or trajectory):
            raise ValueError(
                "partition.disjoint deals a dataset among a closed fleet; it needs traffic=ring or"
                " a trace, and cannot go with task=trajectory"
            )
        if trajectory and traffic.kind != "trace":
            raise ValueError(
                "task=trajectory needs traffic=trace; generated vehicles never turn or brake"
            )
        if traffic.kind == "ring" and self.road.sites:
            raise ValueError("traffic=ring places its own edges; drop road.sites")
        if self.correction.factory and not self.uses_plain_sgd:
            raise ValueError("a correction needs optimizer=sgd, without momentum or weight decay")
        if self.evaluation.factory == BY_VEHICLE and (self.train.validation_share or trajectory):
            raise ValueError(
                "evaluation=vehicles steers by each vehicle's own held-out data, so it cannot go"
                " with train.validation_share or task=trajectory"
            )
        if self.is_private and self.fleet.reveal_labels:
            raise ValueError(f"fleet.reveal_labels shows each vehicle's labels{UNCOVERED}")
        return self

    @model_validator(mode="after")
    def _app_trains_by_itself(self) -> Self:
        ours = {
            "optimizer": not self.uses_plain_sgd,
            "objective": self.objective.factory != CLASSIFICATION,
            "correction": self.correction.factory,
            "partition.disjoint": self.partition.disjoint,
            "train.validation_share": self.train.validation_share,
            "fleet.reveal_labels": self.fleet.reveal_labels,
            "task": self.task.name in ("custom", "trajectory"),
        }
        if self.app and (key := next((key for key, is_set in ours.items() if is_set), None)):
            raise ValueError(
                f"{key} has no effect on vehicle={self.app}, which brings its own training"
            )
        return self

    @property
    def app(self) -> str | None:
        """The user's Flower app, if the vehicles are one. `federation/kinds.py` acts on it."""
        return self.vehicle.factory

    @property
    def classifies(self) -> bool:
        """Whether `stop.target` is known to be an accuracy."""
        return self.objective.factory == CLASSIFICATION and not self.app

    @property
    def uses_plain_sgd(self) -> bool:
        return self.optimizer.factory == SGD and not any(
            (self.optimizer.model_extra or {}).values()
        )

    @property
    def is_private(self) -> bool:
        """Whether nothing of a vehicle's data may leave it, but through the `privacy` transform."""
        return bool(self.privacy.factory) and not self.privacy.noise_only

    @property
    def studies_harm(self) -> bool:
        """Whether something is meant to hurt training, so that divergence is a result."""
        return bool(self.attack.factory or self.privacy.factory)

    @property
    def keeps_edge_rule(self) -> bool:
        return self.keep_edge_rule or self.cloud_mixing < 1

    @property
    def is_light(self) -> bool:
        """Whether the model that trains is charged as another."""
        light = self.model.factory == LIGHT_MODEL and not self.app
        return light and bool(self.task.model_bits)

    @property
    def edge_count(self) -> int:
        return len(self.road.sites) if self.road.sites else self.road.edges

    @property
    def workers(self) -> int:
        return self.runtime.workers or min(usable_cores(), self.edge_count)

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    def as_json(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_unset=True)

    def replace(self, changes: Mapping[str, Any]) -> "Settings":
        """A validated copy with the values of some dotted keys replaced."""
        values = self.as_dict()
        for key, value in changes.items():
            section, _, leaf = key.rpartition(".")
            (values[section] if section else values)[leaf] = value
        return validate(Settings, values)


S = TypeVar("S", bound=Section)


def problems_in(error: ValidationError, *prefix: str) -> str:
    """Names each bad key."""
    problems = []
    for problem in error.errors():
        path = [str(part) for part in problem["loc"] if part not in _TRAFFIC_KINDS]
        key = ".".join([*prefix, *path])
        if problem["type"] == "value_error":
            problems.append(str(problem["ctx"]["error"]))
        elif problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            problems.append(f"unknown key {key}")
        elif problem["type"] in ("missing", "missing_argument"):
            problems.append(f"{key} is missing")
        else:
            problems.append(f"{key}={problem['input']!r:.80}: {problem['msg'].lower()}")
    return "; ".join(problems)


def validate(kind: type[S], values: Any, *prefix: str) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise InputError(problems_in(error, *prefix)) from None
