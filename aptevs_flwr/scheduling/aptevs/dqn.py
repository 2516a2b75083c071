"""A deep Q-network with experience replay and a target network."""

import copy
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import nn
from torch.optim.adam import adam

from aptevs_flwr.learning.models.tensors import get_weights, set_weights
from aptevs_flwr.settings.base import Count, Positive, Section


class DqnSettings(Section):
    """The keys under `scheduler.dqn`."""

    hidden: tuple[Count, ...]
    lr: Positive
    discount: Annotated[float, Field(ge=0, lt=1)]
    replay_size: Count
    batch_size: Count
    target_every: Count
    replay_newest: bool


class Dqn:
    """Estimates the worth of each action in a state."""

    def __init__(self, inputs: int, actions: int, settings: DqnSettings, seed: int) -> None:
        self.settings = settings
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            linear = [nn.Linear(a, b) for a, b in pairwise([inputs, *settings.hidden, actions])]
        self.online = nn.Sequential(*[part for layer in linear for part in (layer, nn.ReLU())][:-1])
        self.target = copy.deepcopy(self.online)
        # Adam's two moments, held here so that a checkpoint stores plain arrays.
        self.moments = [[torch.zeros_like(p) for p in self.online.parameters()] for _ in range(2)]
        self.replay: list[tuple[np.ndarray, int, float, np.ndarray]] = []
        self.updates = 0

    def best_action(self, state: np.ndarray, allowed: np.ndarray) -> int:
        """Among those that are `allowed`."""
        with torch.no_grad():
            values = self.online(torch.from_numpy(state)).numpy()
        return int(np.where(allowed, values, -np.inf).argmax())

    def remember(self, state: np.ndarray, action: int, reward: float, after: np.ndarray) -> None:
        """Adds a step to the replay memory, which then drops its oldest if it is full."""
        self.replay = [*self.replay, (state, action, reward, after)][-self.settings.replay_size :]

    def update(self, allowed: np.ndarray, rng: np.random.Generator) -> None:
        """One Adam step on the squared TD error of a replayed batch."""
        settings = self.settings
        newest = len(self.replay) - 1
        picks = rng.permutation(newest + 1)[: settings.batch_size]
        if settings.replay_newest and newest not in picks:
            picks[0] = newest
        batch = zip(*(self.replay[pick] for pick in picks), strict=True)
        states, actions, rewards, afters = (torch.from_numpy(np.array(part)) for part in batch)
        with torch.no_grad():
            future = self.target(afters)[:, torch.from_numpy(allowed)].amax(1)
        values = self.online(states).gather(1, actions[:, None])[:, 0]
        loss = nn.functional.mse_loss(values, rewards.float() + settings.discount * future)
        parameters: list[torch.Tensor] = list(self.online.parameters())
        gradients = list(torch.autograd.grad(loss, parameters))
        steps = [torch.tensor(float(self.updates)) for _ in parameters]
        with torch.no_grad():
            adam(
                parameters,
                gradients,
                self.moments[0],
                self.moments[1],
                [],
                steps,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=settings.lr,
                weight_decay=0,
                eps=1e-8,
                maximize=False,
            )
        self.updates += 1
        if self.updates % settings.target_every == 0:
            self.target.load_state_dict(self.online.state_dict())

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps, as plain data."""
        return {
            "online": get_weights(self.online),
            "target": get_weights(self.target),
            "moments": [[tensor.numpy().copy() for tensor in moment] for moment in self.moments],
            "replay": self.replay,
            "updates": self.updates,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Goes on from what `state_dict` returned."""
        set_weights(self.online, state["online"])
        set_weights(self.target, state["target"])
        self.moments = [[torch.tensor(array) for array in moment] for moment in state["moments"]]
        self.replay = state["replay"]
        self.updates = state["updates"]
