"""What an app's ServerApp gives a run: its first weights, each round's config, and its own test.

It is run only up to the start of its rounds, since the road schedules those.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest import mock

import numpy as np
from flwr.app import Context, RecordDict
from flwr.common import ndarrays_to_parameters
from flwr.server import SimpleClientManager
from flwr.server import strategy as classic
from flwr.server.workflow import DefaultWorkflow
from flwr.serverapp import strategy as message

from aptevs_flwr.federation.apps.client import App
from aptevs_flwr.federation.messages import Config, Instruction
from aptevs_flwr.federation.rules import privacy
from aptevs_flwr.federation.rules.classic import ClassicApi
from aptevs_flwr.federation.rules.mean import ROUND_KEYS
from aptevs_flwr.federation.rules.message import MessageApi
from aptevs_flwr.federation.rules.state import layers_of
from aptevs_flwr.federation.wire import weights_of
from aptevs_flwr.learning.models.layout import Named
from aptevs_flwr.settings import plugins
from aptevs_flwr.settings.base import Plugin
from aptevs_flwr.support import internals
from aptevs_flwr.support.errors import InputError, RunError
from aptevs_flwr.support.seeding import derived_seed

_MANY_NODES = 1000  # so that no strategy waits for more
_CLIENTS = [0, 1]  # two, to see whether they are told the same
_AGGREGATORS = ("fit_metrics_aggregation_fn", "evaluate_metrics_aggregation_fn")
_METRIC_FUNCTIONS = (*_AGGREGATORS, "train_metrics_aggr_fn", "evaluate_metrics_aggr_fn")
WITHOUT_IT = "vehicle.server_app=for_weights does without it"


@dataclass(kw_only=True)
class Server:
    """A ServerApp as it is about to begin its rounds."""

    first: Any = None  # its arrays, if it has any
    strategy: Any = None  # of either API; a loop that is written by hand has none
    fit_config: Config = field(default_factory=dict)  # before the strategy adds to it
    evaluate_config: Config = field(default_factory=dict)
    evaluate: Callable[..., Any] | None = None  # a central test, of either signature
    own_loop: str | None = None  # the name of what would run its rounds, if not Flower

    @property
    def is_older(self) -> bool:
        """Whether its strategy is of the API with `FitIns` and `FitRes`."""
        return isinstance(self.strategy, classic.Strategy)

    @property
    def tests_only_centrally(self) -> bool:
        """Whether it has a central test, and asks no client to evaluate."""
        inner = layers_of(self.strategy)[-1]
        return bool(self.evaluate) and getattr(inner, "fraction_evaluate", 1) == 0


class _Intercepted(BaseException):
    """Carries the Server. It is no Exception, which the app might catch."""


def _is_own(function: Any) -> bool:
    return bool(function) and not getattr(function, "__module__", "").startswith("flwr.")


def _older(strategy: Any, own_loop: str | None) -> Server:
    strategy = strategy or classic.FedAvg()
    parameters = strategy.initialize_parameters(SimpleClientManager())

    def evaluate(round: int, arrays: Any, config: Config) -> Any:
        return strategy.evaluate(round, ndarrays_to_parameters(arrays))

    inner = layers_of(strategy)[-1]
    has_test = getattr(inner, "evaluate_fn", None) or _is_own(inner.evaluate)
    return Server(
        first=weights_of(parameters) if parameters else None,
        strategy=strategy,
        evaluate=evaluate if has_test else None,
        own_loop=own_loop,
    )


def _at_workflow(workflow: DefaultWorkflow, grid: Any, context: Any) -> NoReturn:
    step = workflow.fit_workflow
    name = getattr(step, "__name__", type(step).__name__)
    if name != "default_fit_workflow":
        raise InputError(f"its fit workflow is {name}, and the road carries one message a fit")
    raise _Intercepted(_older(context.strategy, None))


def _at_start(
    strategy: Any,
    grid: Any,
    initial_arrays: Any,
    num_rounds: int = 0,
    timeout: float = 0,
    train_config: Any = None,
    evaluate_config: Any = None,
    evaluate_fn: Any = None,
) -> NoReturn:
    """In place of `Strategy.start`."""
    server = Server(
        first=initial_arrays,
        strategy=strategy,
        fit_config=dict(train_config or {}),
        evaluate_config=dict(evaluate_config or {}),
        evaluate=evaluate_fn,
    )
    raise _Intercepted(server)


class _FirstMessageGrid:
    """Ends a loop that is written by hand at its first message."""

    run = SimpleNamespace(run_id=0)

    def get_node_ids(self) -> list[int]:
        return list(range(1, _MANY_NODES + 1))

    def send_and_receive(self, messages: Any, **options: Any) -> NoReturn:
        server = Server(own_loop="its own loop")
        for each in list(messages)[:1]:
            kind = each.metadata.message_type
            if kind.partition(".")[0] == "query":
                raise InputError("it sends a query message before its rounds, and none is carried")
            records = each.content.config_records.values()
            config = {key: value for record in records for key, value in record.items()}
            server.fit_config = {key: config[key] for key in config if key not in ROUND_KEYS}
            server.first = next(iter(each.content.array_records.values()), None)
        raise _Intercepted(server)

    push_messages = send_and_receive


def _started(app: App) -> Server:
    server_app = plugins.locate("its module", Plugin(_target_=app.project.server_app))
    context = Context(0, 0, {}, RecordDict(), dict(app.run_config))
    if not internals.has_main(server_app):
        loop, strategy = internals.components_of(server_app, context)
        own_loop = type(loop).__name__ if loop and _is_own(type(loop)) else None
        return _older(loop.strategy if loop else strategy, own_loop)
    internals.allow_messages()
    try:
        with (
            mock.patch.object(DefaultWorkflow, "__call__", _at_workflow),
            mock.patch.object(message.Strategy, "start", _at_start),
        ):
            server_app(_FirstMessageGrid(), context)
    except _Intercepted as stop:
        return stop.args[0]
    return Server()


def server_of(app: App, seed: int) -> Server:
    """The generators are seeded as for any first model."""
    try:
        return app.call("starting its ServerApp", seed, _started, app)
    except (InputError, RunError) as error:
        raise InputError(f"{app.project.server_app}: {error}. {WITHOUT_IT}") from error


class RoundConfigs:
    """Asks the strategy for each round's configs once and in order, also after a resume."""

    def __init__(self, app: App, server: Server, model: Named, seed: int, has_rule: bool) -> None:
        """If the run `has_rule`, that rule may do what a config for all cannot."""
        self.app = app
        self.server = server
        self.seed = seed
        self.has_rule = has_rule
        self.weights = list(model.values())
        self.api: ClassicApi | MessageApi | None = None
        if server.is_older:
            self.api = ClassicApi(server.strategy)
        elif server.strategy:
            self.api = MessageApi(server.strategy, list(model))
        self._known: dict[bool, list[Config]] = {False: [], True: []}

    def _asked(self, evaluating: bool, round: int) -> Config:
        given = self.server.evaluate_config if evaluating else self.server.fit_config
        if not self.api:
            return given
        default = Instruction(weights=self.weights, config=given)
        instructions = list(self.api.configure(evaluating, round, default, _CLIENTS).values())
        common = {
            key: value
            for key, value in (instructions[0].config if instructions else given).items()
            if all(each.config.get(key) == value for each in instructions)
        }
        is_plain = all(
            each.config == common and self._is_model(each.weights) for each in instructions
        )
        if not is_plain and not self.has_rule:
            raise InputError(
                f"{self.app.project.server_app}: its strategy tells clients apart, or sends them"
                " other arrays than the model's. Name it as cloud_rule, with timing=flat"
            )
        return common

    def _is_model(self, arrays: list[np.ndarray]) -> bool:
        if len(arrays) != len(self.weights):
            return False
        return all(map(np.array_equal, arrays, self.weights))

    def of(self, round: int, evaluating: bool = False) -> Config:
        """For a cloud round, counted from 1."""
        known = self._known[evaluating]
        for number in range(len(known) + 1, round + 1):
            seed = derived_seed(self.seed, "server", number, evaluating)
            who = f"configuring round {number} in its ServerApp"
            known.append(self.app.call(who, seed, self._asked, evaluating, number))
        return known[round - 1]


def left_out(server: Server, has_rule: bool, uses_test: bool) -> list[str]:
    """In words, each part of the ServerApp that has no effect on the run."""
    parts = ["its number of rounds and its sampling, which stop.* and the scheduler replace"]
    if server.own_loop:
        later = "" if server.strategy else ", past the config of its first message"
        parts.append(f"{server.own_loop}{later}")
    if server.evaluate and not uses_test:
        parts.append("its central test, unless you set vehicle.evaluate=server")
    if not server.strategy:
        return parts
    parts.append("what its configs would learn from results, and all that follows its first start")
    name = type(server.strategy).__name__
    inner = layers_of(server.strategy)[-1]
    if privacy.is_private(server.strategy) and not has_rule:
        raise InputError(
            f"the ServerApp's {name} would add no noise here. Name it as cloud_rule or edge_rule;"
            f" {WITHOUT_IT}"
        )
    if has_rule:
        parts.append(f"how its {name} merges, or tells clients apart")
    elif type(server.strategy) not in (classic.FedAvg, message.FedAvg):
        parts.append(f"how its {name} merges, unless you name that as cloud_rule or edge_rule")
    if any(_is_own(getattr(inner, key, None)) for key in _METRIC_FUNCTIONS):
        parts.append("its functions for metrics, in place of which they are averaged by examples")
    return parts
