"""Users' code, most of it faulty."""

import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from aptevs_flwr import Allocation, Bandwidth, Decision, Grant, Scheduler, Selection, Timing


class Raises(Scheduler):
    def __init__(self, at=2):
        self.at = at

    def decide(self, observation):
        if observation.round == self.at:
            raise KeyError("out of ideas")
        return 1, 1


class Scripted(Scheduler):
    def __init__(self, answers):
        self.answers = answers

    def decide(self, observation):
        return self.answers[observation.round - 1]


class HoldsAModule(Scheduler):
    def start(self):
        self.network = nn.Linear(1, 1)


class Nobody(Selection):
    def select(self, vehicles, n):
        return []


class Everybody(Selection):
    def select(self, vehicles, n):
        return range(len(vehicles))


class Negative(Bandwidth):
    def share(self, vehicles):
        return [-1] * len(vehicles)


class FailsInTraining(nn.Linear):
    def __init__(self):
        super().__init__(64, 10)

    def forward(self, images):
        if self.training and len(images) > 2:
            raise ArithmeticError("bad layer")
        return super().forward(images.flatten(1))


class Awkward(nn.Module):
    """Dropout, a frozen layer, an unused one, and a view that channels-last cannot give."""

    def __init__(self):
        super().__init__()
        self.conv, self.head, self.unused = nn.Conv2d(1, 3, 3), nn.Linear(108, 10), nn.Linear(1, 1)
        self.conv.requires_grad_(False)

    def forward(self, images):
        features = self.conv(images).view(len(images), -1)
        return self.head(torch.dropout(features, 0.3, self.training))


class Meddles(Scheduler):
    def decide(self, observation):
        return 1, 1

    def learn(self, feedback):
        feedback.uploads["energy_j"] *= 0


def unbiased():
    layers = nn.Linear(64, 16, bias=False), nn.BatchNorm1d(16), nn.Linear(16, 10)
    return nn.Sequential(nn.Flatten(), *layers)


def _points(seed):
    return [(point, k % 10) for k, point in enumerate(np.random.default_rng(seed).random((50, 3)))]


def like_emnist(split, **kwargs):
    return _points(int(kwargs.get("train", True)))


def like_svhn(split="train"):
    return _points(["test", "train"].index(split))


def one_set():
    return _points(0)


class Spins(Scheduler):
    def decide(self, observation):
        while observation.round == 2:
            Path("spinning").touch()
        return 1, 1


class Hangs(FailsInTraining):
    def forward(self, images):
        while self.training and len(images) > 2:
            time.sleep(0.01)
        return super().forward(images)


class Dies(Raises):
    def decide(self, observation):
        if observation.round == self.at:
            os.kill(os.getpid(), 9)
        return 1, 1


class Restless(Scheduler):
    """Draws all that a decision can set."""

    def decide(self, observation):
        rng, scenario = self.rng, self.scenario
        m = int(rng.integers(1, scenario.max_m + 1))
        n, edges = rng.integers(1, scenario.max_n + 1, m), rng.permutation(scenario.max_m)[:m]
        return Decision(m, n, edges, edge_rounds=rng.integers(1, 2 * scenario.edge_rounds))


class Remembers(Scheduler):
    def decide(self, observation):
        self.seen = vars(observation.vehicles)
        return 3, 2


class Whimsical(Allocation):
    def allocate(self, vehicles, band_hz):
        band, power, cpu = self.rng.uniform(0.3, 1, (3, len(vehicles)))
        steps, bits = self.rng.integers(2, 12, (2, len(vehicles)))
        return Grant(
            bandwidth_hz=band_hz * band / np.bincount(vehicles.edge, band)[vehicles.edge],
            power_w=power * vehicles.power_w,
            cpu_share=cpu,
            steps=steps,
            bits=bits,
        )


class Gives(Allocation):
    def __init__(self, **parts):
        self.parts = parts

    def allocate(self, vehicles, band_hz):
        return Grant(**self.parts)


class MergesEarly(Timing):
    def play(self, round):
        round.merge(0, round.start([0]))


def note_round(row, to):
    with open(to, "a") as file:
        file.write(str(row["round"]))


def ray_environment(given):
    return {"env_vars": {"B": "1"}}


class Keeps(Scheduler):
    last = Decision(2, 2, edge_rounds=1)

    def decide(self, observation):
        return replace(self.last, edge_rounds=self.last.edge_rounds + 1)

    def learn(self, feedback):
        self.last = feedback.decision
