"""Algorithms 1 and 4."""

import math
from pathlib import Path
from typing import Any, Literal

import numpy as np

from aptevs_flwr.scheduling.aptevs.dqn import Dqn, DqnSettings
from aptevs_flwr.scheduling.aptevs.phases import FTP, ITP, MTP, Action, PhaseRule, structured_action
from aptevs_flwr.scheduling.aptevs.rewards import Reward
from aptevs_flwr.scheduling.base import Feedback, Observation, Scenario, Scheduler
from aptevs_flwr.settings.base import Count, Fraction, Section, validate
from aptevs_flwr.support.errors import InputError
from aptevs_flwr.support.packing import read_stored

STATE_SIZE = 10
_SAVED = ("phase", "epsilon", "stalls", "stable", "best", "last", "floor", "accuracies", "rng")


class Exploration(Section):
    """The keys under `scheduler.exploration`."""

    phase_aware: bool
    smallest: tuple[Count, Count]
    epsilon: Fraction
    epsilon_decay: Fraction
    epsilon_min: Fraction
    stable_steps: Count
    min_steps: Count
    stable_when: Literal["greedy_stands", "best_is_chosen"] = "greedy_stands"


def state_vector(observation: Observation, scenario: Scenario) -> np.ndarray:
    """s_t of section 5.2, each entry over a fixed scale that brings the paper's range near 0..1."""
    return np.array(
        [
            math.log10(scenario.cycles_per_sample) / 7,
            math.log10(scenario.model_bits) / 8,
            scenario.spacing_m / 500,
            observation.samples_mean / 500,
            observation.samples_std / 500,
            observation.skew_mean,
            observation.skew_std,
            observation.arrival_rate / 2,
            observation.speed_mean / 40,
            observation.speed_std / 10,
        ],
        np.float32,
    )


def priorities(actions: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Eq. 29, over rows of (M, N)."""
    weights = allowed / actions.prod(axis=1)
    return weights / weights.sum()


class AptEVS(Scheduler):
    """The paper's scheduler: a DQN over the pairs (M, N), which explores by phase."""

    def __init__(
        self,
        phases: dict[str, Any],
        reward: dict[str, Any],
        exploration: dict[str, Any],
        dqn: dict[str, Any],
        warm_start: str | None,
    ) -> None:
        self.rule = validate(PhaseRule, phases, "scheduler.phases")
        self.reward = validate(Reward, reward, "scheduler.reward")
        self.exploration = validate(Exploration, exploration, "scheduler.exploration")
        self.dqn_settings = validate(DqnSettings, dqn, "scheduler.dqn")
        self.warm_start = warm_start

    def start(self) -> None:
        max_m, max_n = self.largest = self.scenario.max_m, self.scenario.max_n
        if self.exploration.smallest[0] > max_m or self.exploration.smallest[1] > max_n:
            raise InputError(f"scheduler.exploration.smallest exceeds ({max_m}, {max_n})")
        self.actions = np.array([(m + 1, n + 1) for m in range(max_m) for n in range(max_n)])
        seed = int(self.rng.integers(2**63))
        self.dqn = Dqn(STATE_SIZE, len(self.actions), self.dqn_settings, seed)
        self.phase = ITP if self.exploration.phase_aware else ""
        self.epsilon = self.exploration.epsilon
        self.stalls = self.stable = 0  # k1, k2
        self.best = -1
        self.last: Action = self.largest
        self.floor: Action = (1, 1)
        self.accuracies: list[float] = []
        if self.warm_start:
            self._take_policy(Path(self.warm_start))

    def _take_policy(self, path: Path) -> None:
        """Go on from another run's networks, ε and pruned actions, in the MTP."""
        stored = read_stored(path / "checkpoint.zip" if path.is_dir() else path)
        policy = stored["scheduling"]["scheduler"]
        shapes = [array.shape for array in policy.get("dqn", {}).get("online", [])]
        if shapes != [array.shape for array in self.dqn.state_dict()["online"]]:
            raise InputError(
                f"scheduler.warm_start: {path} is not an AptEVS run with the same number of edges,"
                " blocks and hidden units"
            )
        # Its replay holds another scenario's rewards.
        self.dqn.load_state_dict(policy["dqn"] | {"replay": []})
        self.epsilon = policy["epsilon"]
        self.floor = policy["floor"]
        self.phase = MTP if self.exploration.phase_aware else ""

    @property
    def allowed(self) -> np.ndarray:
        """For each pair, whether neither its M nor its N lies below the present floor."""
        return np.asarray((self.actions >= self.floor).all(axis=1))

    def decide(self, observation: Observation) -> Action:
        exploration = self.exploration
        allowed = self.allowed
        if self.phase == ITP:
            gain = observation.accuracy - self.accuracies[-1] if self.accuracies else 0.0
            step = observation.round
            smallest = exploration.smallest
            self.last = structured_action(step, self.last, gain, smallest, self.largest)
            return self.last
        if self.phase != FTP and self.rng.random() < self.epsilon:
            odds = priorities(self.actions, allowed) if exploration.phase_aware else None
            action = int(self.rng.choice(len(self.actions), p=odds))
        else:
            action = self.dqn.best_action(state_vector(observation, self.scenario), allowed)
        if self.phase != FTP:
            self.epsilon = max(exploration.epsilon_min, self.epsilon * exploration.epsilon_decay)
        m, n = self.actions[action].tolist()
        self.last = (m, n)
        return self.last

    def learn(self, feedback: Feedback) -> float:
        before = feedback.before
        after = feedback.after
        self.accuracies = [*self.accuracies, before.accuracy][-self.reward.window :]
        reward = self.reward.normalised(self.accuracies, feedback, self.scenario)
        if self.phase == FTP:
            return reward
        action = (self.last[0] - 1) * self.scenario.max_n + self.last[1] - 1
        state, next_state = (state_vector(seen, self.scenario) for seen in (before, after))
        chose_best = action == self.dqn.best_action(state, self.allowed)
        self.dqn.remember(state, action, reward, next_state)
        self.dqn.update(self.allowed, self.rng)
        if self.phase == ITP:
            self._check_initial_phase(before, after)
        elif self.phase == MTP:
            self._check_middle_phase(before.round, chose_best, next_state)
        return reward

    def _check_initial_phase(self, before: Observation, after: Observation) -> None:
        """Ends it once accuracy stalls or is high enough (Algorithm 2, lines 2 to 10)."""
        self.stalls = self.rule.count_stalls(self.stalls, after.accuracy - before.accuracy)
        if self.rule.ends_initial_phase(before.round, self.stalls, after.accuracy):
            self.phase = MTP
            self.floor = self.last

    def _check_middle_phase(self, step: int, chose_best: bool, state: np.ndarray) -> None:
        """Ends it once the policy is stable (Algorithm 2, lines 11 to 21)."""
        exploration = self.exploration
        best = self.dqn.best_action(state, self.allowed)
        held = chose_best if exploration.stable_when == "best_is_chosen" else best == self.best
        self.stable = self.stable + 1 if held else 0
        self.best = best
        if self.stable >= exploration.stable_steps and step >= exploration.min_steps:
            self.phase = FTP

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED} | {"dqn": self.dqn.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in _SAVED})
        self.dqn.load_state_dict(state["dqn"])
