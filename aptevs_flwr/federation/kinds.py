"""The one place that asks whether the vehicles are ours or a user's Flower app."""

from collections.abc import Callable
from typing import NamedTuple

from aptevs_flwr.federation.messages import Job
from aptevs_flwr.federation.problem import Learner, Problem
from aptevs_flwr.learning.data.base import Data
from aptevs_flwr.learning.data.datasets import Dataset
from aptevs_flwr.learning.transforms.chain import Chain
from aptevs_flwr.settings.schema import Settings


class Kind(NamedTuple):
    """How to build each side of a learning problem."""

    problem: Callable[[Settings, bool], Problem]
    learner: Callable[[Job, Chain, Dataset | None], Learner]
    shipped_data: Callable[[Settings], Data | None]  # for hosts on machines that lack the files


def _builtin_problem(settings: Settings, needs_training_set: bool) -> Problem:
    # Imported here, so that a host of the light model never loads torch.
    from aptevs_flwr.federation.builtin.problem import BuiltinProblem

    return BuiltinProblem(settings, needs_training_set)


def _builtin_data(settings: Settings) -> Data | None:
    from aptevs_flwr.federation.builtin import data

    return None if settings.task.is_lazy else data.load(settings, "train")


def kind_of(settings: Settings) -> Kind:
    """The cloud's side and the hosts' side of what this run learns."""
    if settings.app:
        from aptevs_flwr.federation.apps.learner import AppLearner
        from aptevs_flwr.federation.apps.problem import AppProblem

        return Kind(problem=AppProblem, learner=AppLearner, shipped_data=lambda _: None)
    from aptevs_flwr.federation.builtin.learner import BuiltinLearner

    return Kind(problem=_builtin_problem, learner=BuiltinLearner, shipped_data=_builtin_data)
