"""The paper's baselines (section 6.2), constant choices, and HierFAVG."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from aptevs_flwr.road.views import Vehicles
from aptevs_flwr.scheduling.aptevs.phases import FTP, ITP, MTP, PhaseRule
from aptevs_flwr.scheduling.base import (
    Decision,
    Feedback,
    Grant,
    JointScheduler,
    Observation,
    Scenario,
    Scheduler,
)
from aptevs_flwr.settings.base import Count, Fraction, Positive, Section, validate
from aptevs_flwr.settings.learning import MAX_EDGE_ROUNDS
from aptevs_flwr.support.errors import InputError


class _Arguments(Section):
    m: Count = 1
    n: Count = 1
    share: Fraction = 0
    shares: tuple[Fraction, Fraction, Fraction] = (0, 0, 0)
    final_margin: Fraction = 0
    edge_rounds: Annotated[Count, Field(le=MAX_EDGE_ROUNDS)] = 1
    step_share: Positive = 1
    cpu_share: Annotated[float, Field(gt=0, le=1)] = 1


def _all_edges(share: float, observation: Observation, scenario: Scenario) -> tuple[int, int]:
    n = int(share * observation.connected.mean() + 0.5)
    return scenario.max_m, min(max(n, 1), scenario.max_n)


class Fixed(Scheduler):
    """The same M and N in every round."""

    def __init__(self, m: int, n: int) -> None:
        validate(_Arguments, {"m": m, "n": n}, "scheduler")
        self.m = m
        self.n = n

    def start(self) -> None:
        if self.m > self.scenario.max_m:
            raise InputError(f"scheduler.m={self.m}: there are {self.scenario.max_m} edges")
        if self.n > self.scenario.max_n:
            raise InputError(f"scheduler.n={self.n}: channel.blocks allows {self.scenario.max_n}")

    def decide(self, observation: Observation) -> Decision | tuple[int, int]:
        return self.m, self.n


class Constant(Fixed, JointScheduler):
    """A fixed (M, N), with fixed edge rounds, local work and CPU frequency."""

    def __init__(
        self, m: int, n: int, edge_rounds: int, step_share: float, cpu_share: float
    ) -> None:
        super().__init__(m, n)
        self.edge_rounds = edge_rounds
        self.step_share = step_share
        self.cpu_share = cpu_share
        validate(_Arguments, vars(self), "scheduler")

    def start(self) -> None:
        super().start()
        if self.step_share != 1 and not self.scenario.sets_steps:
            raise InputError("scheduler.step_share: your app runs its own loop")

    def decide(self, observation: Observation) -> Decision:
        return Decision(self.m, self.n, edge_rounds=self.edge_rounds)

    def allocate(self, vehicles: Vehicles, band_hz: np.ndarray) -> Grant:
        steps = np.rint(self.step_share * vehicles.steps).clip(1)
        return Grant(cpu_share=self.cpu_share, steps=steps if self.step_share != 1 else None)


class FpEVS(Scheduler):
    """All edges, and a fixed share of the connected vehicles."""

    def __init__(self, share: float) -> None:
        self.share = validate(_Arguments, {"share": share}, "scheduler").share

    def decide(self, observation: Observation) -> tuple[int, int]:
        return _all_edges(self.share, observation, self.scenario)


class HierFavg(Scheduler):
    """All edges, and at each `share` of its own vehicles, but at least one (Liu et al., 2020)."""

    def __init__(self, share: float) -> None:
        self.share = validate(_Arguments, {"share": share}, "scheduler").share

    def decide(self, observation: Observation) -> tuple[int, Any]:
        scenario = self.scenario
        if self.share == 1:  # those that arrive during the round too
            return scenario.max_m, scenario.max_n
        seats = (self.share * observation.connected + 1e-9).astype(int)
        return scenario.max_m, seats.clip(1, scenario.max_n).tolist()


class PahEVS(Scheduler):
    """All edges, and a share that grows with the training phase."""

    def __init__(self, shares: list[float], final_margin: float, phases: dict[str, Any]) -> None:
        validate(_Arguments, {"shares": shares, "final_margin": final_margin}, "scheduler")
        self.rule = validate(PhaseRule, phases, "scheduler.phases")
        self.shares = dict(zip((ITP, MTP, FTP), shares, strict=True))
        self.final_margin = final_margin
        self.phase = ITP
        self.stalls = 0

    def decide(self, observation: Observation) -> tuple[int, int]:
        return _all_edges(self.shares[self.phase], observation, self.scenario)

    def learn(self, feedback: Feedback) -> None:
        before = feedback.before
        after = feedback.after
        if self.phase == ITP:
            self.stalls = self.rule.count_stalls(self.stalls, after.accuracy - before.accuracy)
            if self.rule.ends_initial_phase(before.round, self.stalls, after.accuracy):
                self.phase = MTP
        elif after.accuracy >= self.scenario.stop.target - self.final_margin:
            self.phase = FTP

    def state_dict(self) -> dict[str, Any]:
        return {"phase": self.phase, "stalls": self.stalls}
