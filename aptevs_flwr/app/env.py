"""The round loop as a Gymnasium environment: really trained, or with a surrogate for training."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from aptevs_flwr.app.api import settings_from
from aptevs_flwr.federation.experiment import Experiment, Listener
from aptevs_flwr.federation.rows import FinishedRound, Row
from aptevs_flwr.learning.engines.determinism import fixed_arithmetic
from aptevs_flwr.runtimes import launch, local
from aptevs_flwr.scheduling.agent import Agent
from aptevs_flwr.settings.base import flatten
from aptevs_flwr.settings.schema import Settings
from aptevs_flwr.support.errors import InputError
from aptevs_flwr.surrogate import model
from aptevs_flwr.surrogate.play import SurrogateRun


class _LastRound(Listener):
    def round_finished(self, finished: FinishedRound) -> None:
        self.row = finished.row


def _agent_of(experiment: Experiment) -> Agent:
    agent = experiment.dispatcher.parts["scheduler"]
    if not isinstance(agent, Agent):
        raise InputError(f"agent: {type(agent).__name__} is no aptevs_flwr.Agent")
    agent.steered = True
    return agent


class SchedulingEnv(gymnasium.Env[Any, Any]):
    """One step is one cloud round, really trained. Takes `run`'s settings, and writes no folder.

    `agent`, an Agent class, may replace the first three of these.
    Observation: AptEVS's state (section 5.2), then the accuracy.
    Action: (M - 1, N - 1).
    Reward: minus the round's cost. `info` is the round's row of rounds.csv.
    Ending: terminated by the stop rule; truncated by stop.max_rounds, a budget or a trace's end.
    """

    _marks: Mapping[str, Any] = {}

    def __init__(
        self,
        settings: Mapping[str, Any] | None = None,
        /,
        *,
        agent: type[Agent] | str = Agent,
        render_mode: str | None = None,
        **more: Any,
    ) -> None:
        if render_mode not in (None, "rgb_array"):  # Stable-Baselines3 always asks for that one
            raise InputError("render_mode: this environment draws nothing")
        given = flatten(settings or {}) | flatten(more)
        if agent is Agent:  # the keys of a scheduler that it replaces
            given = {key: v for key, v in given.items() if not key.startswith("scheduler.")}
        self._settings = settings_from(given, {"scheduler": agent, "runtime": "local"})
        self._first_seed = self._settings.seed if "seed" in given else None
        self._prepared = launch.prepare(self._settings)
        self.action_space = _agent_of(self._prepared).action_space()
        self.observation_space = _agent_of(self._prepared).observation_space()
        self._experiment: Experiment | None = None

    def _begin(self, settings: Settings) -> Experiment:
        self._last = _LastRound()
        self._server = local.server(launch.prepare(settings), self._last)
        return self._server.experiment

    def _play_round(self) -> Row:
        with launch.quiet_flower(), fixed_arithmetic():
            self._server.play_round()
        return self._last.row

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Without a seed, the first episode takes any that the settings name. Others draw one."""
        seed = self._first_seed if seed is None else seed
        self._first_seed = None
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**31) if seed is None else seed)
        self._experiment = self._begin(self._settings.replace({"seed": seed}))
        self._agent = _agent_of(self._experiment)
        return self._agent.observe(self._experiment.observation), {"seed": seed, **self._marks}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._experiment is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        if isinstance(self.action_space, gymnasium.spaces.Box):
            action = np.asarray(action, self.action_space.dtype)
        if action not in self.action_space:
            raise gymnasium.error.InvalidAction(f"{action!r} is not in {self.action_space}")
        self._agent.action = action
        row = self._play_round()
        ending = self._experiment.stop_reason
        seen = self._agent.observe(self._experiment.observation)
        return seen, row["reward"], ending == "target", ending not in (None, "target"), row


class SurrogateEnv(SchedulingEnv):
    """The same, with accuracy and loss drawn from the file that `aptevs surrogate` fitted.

    The fitted runs' learning problem must be among the settings. Every `info` has `surrogate`.
    """

    _marks = {"surrogate": True}

    def __init__(
        self,
        surrogate: str | os.PathLike[str],
        settings: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> None:
        self._model = model.read(Path(surrogate))
        super().__init__(settings, **more)
        self._model.check_fits(self._settings)

    def _begin(self, settings: Settings) -> Experiment:
        self._run = SurrogateRun(self._model, self._prepared, settings)
        return self._run.experiment

    def _play_round(self) -> Row:
        return self._run.play_round()


gymnasium.register("Scheduling-v0", f"{__name__}:SchedulingEnv")
gymnasium.register("Surrogate-v0", f"{__name__}:SurrogateEnv")
