"""Calls a Flower client of either style, which knows nothing of us."""

import inspect
import math
import re
import sys
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import Code, EvaluateIns, FitIns, GetParametersIns, ndarrays_to_parameters
from pydantic import Field

from aptevs_flwr.federation.aggregation import is_finite
from aptevs_flwr.federation.flower_log import heard_warnings
from aptevs_flwr.federation.messages import Config, RecordNames
from aptevs_flwr.federation.wire import weights_of
from aptevs_flwr.learning.models.layout import Named, Weights
from aptevs_flwr.settings import flower_project, plugins
from aptevs_flwr.settings.base import Count, Plugin, Positive, Section, flatten, validate
from aptevs_flwr.settings.flower_project import FlowerProject
from aptevs_flwr.settings.schema import Settings
from aptevs_flwr.support import internals
from aptevs_flwr.support.errors import InputError, RunError, blame
from aptevs_flwr.support.internals import recorddict_compat as compat
from aptevs_flwr.support.interrupts import within
from aptevs_flwr.support.seeding import global_generators

_COUNT_KEYS = ("num-examples", "num_examples")
_HELD_OUT = re.compile(r"(?<![a-z])(val|test|eval)", re.IGNORECASE)
_SECURE_AGGREGATION = "secagg"


class Options(Section):
    """The keys under `vehicle`."""

    folder: str | None = None
    partitions: Count | None = None
    run_config: dict[str, Any] = {}
    fit_config: dict[str, bool | int | float | str] = {}
    evaluate_config: dict[str, bool | int | float | str] = {}
    initial: str | Plugin | None = None
    buffers: tuple[str, ...] | None = None
    frozen: tuple[str, ...] | None = None
    server_app: Literal["always", "for_weights"] = "always"
    evaluate: str | None = None  # a function, or `server` for the ServerApp's own
    evaluated_partitions: Count = 10
    counted_partitions: Annotated[int, Field(ge=0, strict=True)] = 100
    metric: str | None = None
    lower_is_better: bool | None = None
    timeout_s: Positive = 600


class NoEvaluation(InputError):
    """The client has no handler for it."""


class Misshapen(RunError):
    """A client returned other arrays than it was sent."""


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A client's reply, in the same form for both of Flower's styles."""

    arrays: Weights
    samples: float
    metrics: Config

    @property
    def loss(self) -> float:
        """Of training. A loss on held-out data is none."""
        own = {k: v for k, v in self.metrics.items() if not _HELD_OUT.search(k)}
        return loss_among(own, "train_loss")


def numbers_among(metrics: Any) -> dict[str, float]:
    return {str(k): float(v) for k, v in metrics.items() if isinstance(v, Real)}


def loss_among(metrics: Config, usual_key: str) -> float:
    numbers = numbers_among(metrics)
    losses = (value for key, value in numbers.items() if "loss" in key.lower())
    return numbers.get(usual_key, next(losses, math.nan))


def _project_of(target: str) -> FlowerProject:
    """That of the pyproject.toml under which the app's module lies."""
    name = target.replace(":", ".")
    while name and name not in sys.modules:
        name = name.rpartition(".")[0]
    for folder in Path(getattr(sys.modules.get(name), "__file__", None) or ".").resolve().parents:
        if (folder / flower_project.FILE).is_file():
            project = flower_project.read_project(folder)
            declared = (project.client_app or "").replace(":", ".")
            is_its_app = declared.partition(".")[0] == name.partition(".")[0]
            return project if is_its_app else FlowerProject(run_config=project.run_config)
    return FlowerProject()


def _as_client_fn(function: Any) -> Any:
    """It may take the older `cid`, and may return a NumPyClient as it is."""
    takes_cid = list(inspect.signature(function).parameters)[:1] == ["cid"]

    def client_fn(context: Context) -> Any:
        argument = str(context.node_config["partition-id"]) if takes_cid else context
        return function(argument).to_client()

    return client_fn


class App:
    """A user's ClientApp or client function, with its project's run config."""

    def __init__(self, settings: Settings) -> None:
        self.name = f"vehicle {settings.vehicle.factory}"
        self.options = validate(Options, settings.vehicle.model_extra, "vehicle")
        self.partitions = self.options.partitions or getattr(settings.traffic, "vehicles", 10)
        self.record_names = RecordNames()
        self.notes: list[str] = []
        with global_generators(0):
            target = plugins.locate("vehicle", settings.vehicle)
        if not callable(target) or inspect.isclass(target):
            raise InputError(f"{self.name} is neither a ClientApp nor a client_fn")
        self.app = target if isinstance(target, ClientApp) else ClientApp(_as_client_fn(target))
        self.is_older = internals.wraps_client_fn(self.app)
        if not self.is_older and not internals.handles(self.app, "train"):
            known = ", ".join(internals.handlers_of(self.app)) or "none"
            raise InputError(
                f"{self.name} has no @app.train() handler, so there is nothing to learn; its"
                f" handlers are: {known}"
            )
        for mod in internals.mods_of(self.app):
            name = getattr(mod, "__name__", "")
            if _SECURE_AGGREGATION in name:
                raise InputError(
                    f"{self.name} uses {name}. Secure aggregation is not supported, since it takes"
                    " several messages for one fit; remove the mod, which changes no mean"
                )
        self.project = _project_of(settings.vehicle.factory or "")
        self.run_config = self.project.run_config | flatten(self.options.run_config)

    def context(self, vehicle: int, state: bytes | None = None) -> Context:
        """As Flower would give it to this vehicle, which left `state` at its last call."""
        return Context(
            run_id=0,
            node_id=vehicle + 1,
            node_config={
                "partition-id": vehicle % self.partitions,
                "num-partitions": self.partitions,
            },
            state=internals.records_from(state),
            run_config=dict(self.run_config),
        )

    def call(self, who: str, seed: int, function: Any, *arguments: Any) -> Any:
        """With the generators seeded, one thread of torch, a time limit, and a failure named."""

        def attempt() -> Any:
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(1)
            with blame(f"{self.name}, {who},"):
                return function(*arguments)

        limit = f"{self.name}, {who}, exceeded vehicle.timeout_s"
        with global_generators(seed), heard_warnings("the app", self.notes):
            return within(self.options.timeout_s, attempt, limit)

    def _reply(self, kind: str, content: RecordDict, context: Context) -> RecordDict:
        internals.allow_messages()
        reply = self.app(Message(content, context.node_id, kind), context)
        if reply.has_error():
            raise ValueError(f"it replied with an error: {reply.error.reason}")
        return reply.content

    def _message(self, kind: str, model: Named, config: Config, context: Context) -> Answer:
        names = self.record_names
        arrays = ArrayRecord({name: Array(np.asarray(array)) for name, array in model.items()})
        content = RecordDict({names.arrays: arrays, names.config: ConfigRecord(dict(config))})
        reply = self._reply(kind, content, context)
        records: Any = [*reply.config_records.values(), *reply.metric_records.values()]
        metrics: Config = {key: value for record in records for key, value in record.items()}
        count = next(
            (metrics.pop(k) for k in (names.count, *_COUNT_KEYS) if k in metrics), math.nan
        )
        key = names.arrays if names.arrays in reply.array_records else None
        key = key or next(iter(reply.array_records), None)
        if unused := sorted(reply.array_records.keys() - {key}):
            self.notes.append(
                f"{self.name} also returns the arrays {unused[0]}, which are not used"
            )
        returned: Any = reply.array_records[key] if key else {}
        order = model if set(model) == set(returned) else returned
        return Answer(arrays=[returned[n].numpy() for n in order], samples=count, metrics=metrics)

    def _train(self, model: Named, config: Config, context: Context) -> Answer:
        if not self.is_older:
            return self._message("train", model, config, context)
        ins = FitIns(ndarrays_to_parameters(list(model.values())), config)
        reply = self._reply("train", compat.fitins_to_recorddict(ins, True), context)
        result = compat.recorddict_to_fitres(reply, True)
        if result.status.code != Code.OK:
            raise ValueError(result.status.message)
        arrays = weights_of(result.parameters)
        return Answer(arrays=arrays, samples=result.num_examples, metrics=dict(result.metrics))

    def _evaluate(self, model: Named, config: Config, context: Context) -> Answer:
        if self.is_older:
            ins = EvaluateIns(ndarrays_to_parameters(list(model.values())), config)
            reply = self._reply("evaluate", compat.evaluateins_to_recorddict(ins, True), context)
            result = compat.recorddict_to_evaluateres(reply)
            if result.status.code == Code.OK:
                metrics = dict(result.metrics) | {"loss": result.loss}
                return Answer(arrays=[], samples=result.num_examples, metrics=metrics)
        elif internals.handles(self.app, "evaluate"):
            return self._message("evaluate", model, config, context)
        raise NoEvaluation(f"{self.name} does not evaluate; name a function as vehicle.evaluate")

    def train(
        self,
        model: Named,
        config: Config,
        context: Context,
        seed: int,
        watch: Any = None,
        may_diverge: bool = False,
    ) -> Answer:
        """The answer's arrays have the model's shapes and types. The fit runs within `watch()`."""
        who = f"training partition {context.node_config['partition-id']!s}"
        answer = self.call(
            who, seed, watch()(self._train) if watch else self._train, model, config, context
        )
        blamed = f"{self.name}, {who}, returned"
        sent = list(model.values())
        if len(answer.arrays) != len(model):
            raise Misshapen(f"{blamed} {len(answer.arrays)} arrays, and was sent {len(model)}")
        for array, (name, before) in zip(answer.arrays, model.items(), strict=True):
            if array.shape != before.shape:
                raise Misshapen(
                    f"{blamed} shape {array.shape} for array {name}, which has {before.shape}"
                )
        if not may_diverge and not is_finite(answer.arrays, sent):
            raise RunError(f"{blamed} non-finite weights; has its training diverged?")
        answer.arrays[:] = map(np.asarray, answer.arrays, (array.dtype for array in sent))
        return self._counted(who, answer)

    def evaluate(self, model: Named, config: Config, context: Context, seed: int) -> Answer:
        """Has the client test these arrays on its own data."""
        who = f"evaluating partition {context.node_config['partition-id']!s}"
        return self._counted(who, self.call(who, seed, self._evaluate, model, config, context))

    def evaluates(self, model: Named, config: Config) -> bool:
        """A client of the older style shows that only when it is asked."""
        if not self.is_older:
            return internals.handles(self.app, "evaluate")
        try:
            self.evaluate(model, config, self.context(0), 0)
        except NoEvaluation:
            return False
        return True

    def _counted(self, who: str, answer: Answer) -> Answer:
        if not (isinstance(answer.samples, int | float) and 0 < answer.samples < math.inf):
            raise RunError(f"{self.name}, {who}, must report a positive {self.record_names.count}")
        return answer

    def parameters(self) -> Weights:
        """None, unless it is a client with get_parameters."""
        if not self.is_older:
            return []
        asked = compat.getparametersins_to_recorddict(GetParametersIns({}))
        reply = self._reply("get_parameters", asked, self.context(0))
        return weights_of(compat.recorddict_to_getparametersres(reply, True).parameters)
