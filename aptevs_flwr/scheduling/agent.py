"""What a learning agent sees, does and is paid. The same class then schedules real runs."""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from aptevs_flwr.scheduling.aptevs.agent import STATE_SIZE, state_vector
from aptevs_flwr.scheduling.base import Decision, Feedback, JointScheduler, Observation
from aptevs_flwr.scheduling.sb3 import StoredPolicy
from aptevs_flwr.support.errors import InputError

_LIMIT = 100.0  # far beyond the paper's range, which is near 0..1


class Agent(JointScheduler):
    """A scheduler in the terms of reinforcement learning.

    Override what it sees, does and is paid. `select` and `allocate` may read `self.action`.
    """

    action: Any = None
    """That of this round."""
    steered = False  # by an environment, which then sets `action`
    _policy: StoredPolicy | None = None
    sb3_file: str | None = None

    def __init__(self, sb3_file: str | None = None) -> None:
        self.sb3_file = sb3_file

    def observation_space(self) -> spaces.Space:
        """Of what `observe` returns."""
        return spaces.Box(0, _LIMIT, (STATE_SIZE + 1,), np.float32)

    def action_space(self) -> spaces.Space:
        """Of what `act` takes."""
        return spaces.MultiDiscrete([self.scenario.max_m, self.scenario.max_n])

    def observe(self, observation: Observation) -> Any:
        """What the agent sees: by default AptEVS's state, and then the accuracy."""
        state = np.append(state_vector(observation, self.scenario), observation.accuracy)
        return state.clip(0, _LIMIT).astype(np.float32)

    def act(self, observation: Observation, action: Any) -> Decision | tuple[int, int]:
        """The round that an action means. By default it holds M and N, each less one."""
        return int(action[0]) + 1, int(action[1]) + 1

    def reward(self, feedback: Feedback) -> float:
        """For a finished round: by default, minus its cost."""
        return -feedback.cost

    def policy(self, seen: Any) -> Any:
        """Outside an environment, the action for what `observe` returned."""
        if not self._policy:
            raise InputError("scheduler: give an Agent its scheduler.sb3_file, or a policy method")
        return self._policy(seen)

    def start(self) -> None:
        if self.sb3_file:
            sizes = self.observation_space(), self.action_space()
            self._policy = StoredPolicy(Path(self.sb3_file), *sizes)

    def decide(self, observation: Observation) -> Decision | tuple[int, int]:
        if not self.steered:
            self.action = self.policy(self.observe(observation))
        return self.act(observation, self.action)

    def learn(self, feedback: Feedback) -> float:
        return self.reward(feedback)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_policy": self._policy and self._policy.digest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["_policy"] != (self._policy and self._policy.digest):
            raise InputError(f"scheduler.sb3_file: {self.sb3_file} has changed since the run began")
        super().load_state_dict(state | {"_policy": self._policy})
