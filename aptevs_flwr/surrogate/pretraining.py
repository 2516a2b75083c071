"""Trains AptEVS's network on a surrogate, over random roads and at both prices."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from aptevs_flwr.federation.experiment import Experiment
from aptevs_flwr.scheduling.aptevs.agent import STATE_SIZE, state_vector
from aptevs_flwr.scheduling.aptevs.pretrained import Network, Networks, delay_share
from aptevs_flwr.scheduling.cost import TABLE_6_BETA, Prices
from aptevs_flwr.settings.schema import Settings
from aptevs_flwr.support.seeding import stream
from aptevs_flwr.surrogate.model import Surrogate
from aptevs_flwr.surrogate.play import SurrogateRun

_HIDDEN = (128, 64)  # the paper's
_MAX_ROUNDS = 120
_MISSED = 2  # an episode that misses the target is charged this many times its cost
_STATES = 8  # that are kept of an episode
_STEPS = 2000
_BATCH = 256


class Episode(NamedTuple):
    """What one run on the surrogate gives to learn from."""

    states: np.ndarray
    pair: tuple[int, int]
    returns: list[float]  # at each set of prices: minus the log of the cost, in reference rounds
    rounds: int
    delay_share: float


def _random_road(settings: Settings, rng: np.random.Generator) -> Settings:
    """Pairs are drawn with many edges and few vehicles more often, as the cheap ones lie there."""
    speed = rng.uniform(8, 35)
    return settings.replace(
        {
            "seed": int(rng.integers(10**6, 2**31)),
            "road.spacing_m": rng.uniform(150, 500),
            "traffic.arrival_rate": rng.uniform(0.3, 1.8),
            "traffic.speed_mean": speed,
            "traffic.speed_std": rng.uniform(0.02, 0.3) * speed,
            "scheduler.m": int(np.ceil(settings.edge_count * np.sqrt(1 - rng.random()))),
            "scheduler.n": int((settings.channel.blocks + 1) ** (rng.random() ** 1.5)),
            "stop.max_rounds": _MAX_ROUNDS,
        }
    )


def _episode(model: Surrogate, real: Experiment, settings: Settings) -> Episode:
    """One pair is held to the end. It ignores prices, so the episode serves both sets."""
    run = SurrogateRun(model, real, settings)
    states = []
    experiment = run.experiment
    scenario = run.experiment.scenario
    while not experiment.stop_reason:
        states.append(state_vector(experiment.observation, scenario))
        run.play_round()
    spent = [experiment.ledger.totals[key] for key in ("adc", "delay_s", "energy_j")]
    reference = 1, scenario.road.reference_delay_s, scenario.road.reference_energy_j
    factor = 1 if experiment.stop_reason == "target" else _MISSED
    both = scenario.prices, Prices(scenario.prices.alpha, TABLE_6_BETA)
    scheduler = experiment.dispatcher.parts["scheduler"]
    return Episode(
        np.array(states)[np.linspace(0, len(states) - 1, _STATES).astype(int)],
        (scheduler.m, scheduler.n),
        [-np.log(factor * prices.cost(*spent) / prices.cost(*reference)) for prices in both],
        experiment.round,
        delay_share(scenario),
    )


def _fitted(
    widths: list[int],
    bend: type[nn.Module],
    inputs: torch.Tensor,
    targets: torch.Tensor,
    weights: torch.Tensor | float = 1.0,
) -> nn.Sequential:
    layers = [nn.Linear(a, b) for a, b in pairwise(widths)]
    network = nn.Sequential(*[part for layer in layers for part in (layer, bend())][:-1])
    optimizer = torch.optim.AdamW(network.parameters(), 0.01, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    weights = weights * torch.ones_like(targets)
    for rows in torch.randint(len(inputs), (_STEPS, _BATCH)):
        optimizer.zero_grad()
        (weights[rows] * (network(inputs[rows]) - targets[rows]) ** 2).mean().backward()
        optimizer.step()
        schedule.step()
    return network.requires_grad_(False)


def _network(
    states: torch.Tensor, pairs: torch.Tensor, returns: torch.Tensor, largest: tuple[int, int]
) -> nn.Sequential:
    """Most of the paper's outputs, one for each pair, would see few episodes. So a small critic,
    which is smooth in M and N, learns the returns first and then teaches them all."""
    mean = states.mean(0)
    spread = states.std(0).clip(0.05)
    states = (states - mean) / spread
    inputs = torch.cat([states / 4, pairs.log()], 1)
    critic = _fitted([STATE_SIZE + 2, 16, 1], nn.Tanh, inputs, returns[:, None] - returns.mean())
    every = torch.cartesian_prod(*(torch.arange(1.0, size + 1) for size in largest)).log()
    values = torch.cat(
        [critic(torch.cat([states / 4, pair.expand(len(states), 2)], 1)) for pair in every], 1
    )
    values -= values.amax(1, keepdim=True)
    network = _fitted([STATE_SIZE, *_HIDDEN, len(every)], nn.ReLU, states, values, values.exp())
    first = network.get_submodule("0").state_dict()  # so that it takes the state as it is
    first["weight"] /= spread
    first["bias"] -= first["weight"] @ mean
    return network


def pretrain(
    model: Surrogate,
    real: Experiment,
    settings: Settings,
    roads: int,
    track: Callable[[range], Iterable[int]] = iter,
) -> Networks:
    """`settings` name scheduler=fixed on the generated road, and `real` is built from them."""
    roads_drawn = (
        _random_road(settings, stream(settings.seed, "pretraining", i)) for i in track(range(roads))
    )
    episodes = [_episode(model, real, road) for road in roads_drawn]
    states = torch.from_numpy(np.concatenate([episode.states for episode in episodes]))
    pairs, returns = (
        torch.tensor(np.repeat(columns, _STATES, axis=0), dtype=torch.float32)
        for columns in ([e.pair for e in episodes], [e.returns for e in episodes])
    )
    largest = (real.scenario.max_m, real.scenario.max_n)
    networks = []
    for column, share in enumerate((float(np.mean([e.delay_share for e in episodes])), 0.0)):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            network = _network(states, pairs, returns[:, column], largest)
        parts = [part.double().numpy().round(4).tolist() for part in network.parameters()]
        networks.append(
            Network(delay_share=share, layers=list(zip(parts[::2], parts[1::2], strict=True)))
        )
    return Networks(
        kind="aptevs networks, trained on a surrogate",
        format=1,
        training={"roads": roads, "rounds": sum(e.rounds for e in episodes), "seed": settings.seed},
        largest=largest,
        state_range=(states.amin(0).tolist(), states.amax(0).tolist()),
        networks=networks,
    )
