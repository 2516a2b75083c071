"""Each kind of study against a plain torch loop, which takes only the schedule from the run."""

import math
from collections import defaultdict

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from support import OWN_CODE

from aptevs_flwr.federation.builtin import data
from aptevs_flwr.learning.models import networks
from aptevs_flwr.support.seeding import stream

# One batch holds a whole shard, so the order of the samples does not matter.
BASE = (
    f"{OWN_CODE} traffic=ring traffic.vehicles=8 road.edges=2 road.spacing_m=30 scheduler=fixed"
    " scheduler.m=2 scheduler.n=3 partition.classes=3 partition.disjoint=true train.batch_size=999"
    " train.lr=0.1 train.lr_decay=1 stop.target=1 stop.max_rounds=3"
)
HEAD = ("3.weight", "3.bias")


def mean(models, weights):
    pairs = list(zip(models, np.divide(weights, sum(weights)), strict=True))
    return {name: sum(model[name] * share for model, share in pairs) for name in models[0]}


def flat(model):
    return torch.cat([array.ravel() for array in model.values()])


def shaped(vector, like):
    parts = torch.as_tensor(vector).float().split([array.numel() for array in like.values()])
    return {name: part.reshape(like[name].shape) for name, part in zip(like, parts, strict=True)}


class ByHand:
    """Hierarchical FedAvg. A test replaces the step that its study changes."""

    private, mixing = (), 1

    def __init__(self, given, run, settings_of):
        self.result = run(f"{BASE} {given}")
        self.settings = settings = settings_of(f"{BASE} {given}")
        self.train, self.test = data.load(settings, "train"), data.load(settings, "test")
        self.deal = data.shards_of(settings, self.train)
        self.net = networks.build(settings.model, "fmnist", (1, 8, 8), 10, 0)
        self.first = {name: array.clone() for name, array in self.net.state_dict().items()}
        self.own = defaultdict(lambda: {name: self.first[name] for name in self.private})
        self.edges = {}

    def labels(self, vehicle, labels):
        return labels

    def received(self, model, slot):
        return model

    def sent(self, vehicle, change, slot):
        return change

    def start_of(self, edge, cloud):
        return mean([cloud, self.edges.get(edge, cloud)], [self.mixing, 1 - self.mixing])

    def merged(self, edge, start, updates, samples):
        return mean(updates, samples)

    def fit(self, vehicle, model, slot):
        start = self.received(model, slot)
        self.net.load_state_dict(start | self.own[vehicle])
        inputs, labels = self.train.batch(self.deal.shards[vehicle])
        optimiser = torch.optim.SGD(self.net.parameters(), lr=0.1)
        for _ in range(2):
            optimiser.zero_grad()
            scores = self.net(inputs)
            torch.nn.functional.cross_entropy(scores, self.labels(vehicle, labels)).backward()
            optimiser.step()
        end = {name: array.clone() for name, array in self.net.state_dict().items()}
        self.own[vehicle] = {name: end.pop(name) for name in self.private}
        return shaped(flat(model) + self.sent(vehicle, flat(end) - flat(start), slot), model)

    def play(self):
        cloud = {name: array for name, array in self.first.items() if name not in self.private}
        for number, rows in self.result.uploads.groupby("round"):
            assert rows.outcome.isin(["delivered", "relayed"]).all()
            edges = {edge: self.start_of(edge, cloud) for edge in (0, 1)}
            for (turn, edge), fits in rows.groupby(["edge_round", "edge"]):
                slot = 2 * (number - 1) + turn - 1
                updates = [self.fit(int(name[1:]), edges[edge], slot) for name in fits.vehicle]
                edges[edge] = self.merged(edge, edges[edge], updates, list(fits.samples))
            self.edges = edges
            cloud = mean(list(edges.values()), list(rows.groupby("edge").samples.sum()))
        stored = torch.load(self.result.path / "model.pt", weights_only=True)
        assert torch.allclose(flat({name: stored[name] for name in cloud}), flat(cloud), atol=2e-5)
        assert not torch.allclose(cloud["1.weight"], self.first["1.weight"], atol=1e-3)
        return cloud

    def accuracy(self, model, dataset, rows):
        self.net.load_state_dict(model)
        inputs, labels = dataset.batch(rows)
        return (self.net(inputs).argmax(1) == labels).double().mean().item()

    def edge_accuracies(self, cloud):
        everything = np.arange(len(self.test))
        return [self.accuracy(self.start_of(edge, cloud), self.test, everything) for edge in (0, 1)]

    def recorded_edge_accuracies(self):
        return list(self.result.metrics.query("round == 3 and name == 'accuracy'").value)

    def attacks(self, vehicle):
        return self.result.vehicles.set_index("vehicle").attacker[f"v{vehicle}"]


@pytest.fixture
def by_hand(run, settings_of):
    return lambda given: ByHand(given, run, settings_of)


@pytest.mark.parametrize("engine", ["auto", "plain", "batched"])
def test_a_private_head_and_each_vehicles_own_test(engine, by_hand):
    loop = by_hand(f"model.private=[3.*] evaluation=vehicles train.engine={engine}")
    loop.private = HEAD
    cloud, result = loop.play(), loop.result
    trained_on = np.concatenate(loop.deal.shards)
    assert len(trained_on) == pytest.approx(1600, abs=8)
    assert not np.isin(np.concatenate(loop.deal.held_out), trained_on).any()
    own = [loop.accuracy(cloud | loop.own[v], loop.train, loop.deal.held_out[v]) for v in range(8)]
    assert list(result.vehicles.test_accuracy) == pytest.approx(own)
    assert result.summary["accuracy"] == pytest.approx(np.mean(own))
    assert result.rounds.test_worst_tenth.iloc[-1] == pytest.approx(min(own))
    assert list(result.uploads.bits.unique()) == pytest.approx([13_504_832 * 4160 / (4160 + 650)])


def test_the_cloud_keeps_the_first_values_of_the_private_heads(by_hand):
    loop = by_hand("model.private=[3.*]")
    loop.private = HEAD
    model = loop.play() | {name: loop.first[name] for name in HEAD}
    stored = torch.load(loop.result.path / "model.pt", weights_only=True)
    assert all(torch.equal(stored[name], loop.first[name]) for name in HEAD)
    assert loop.result.summary["accuracy"] == loop.accuracy(model, loop.test, np.arange(400))


@pytest.mark.parametrize("mixing", [0, 0.3])
def test_edges_keep_their_models_and_each_is_evaluated(mixing, by_hand):
    loop = by_hand(f"cloud_mixing={mixing}")
    loop.mixing = mixing
    assert loop.edge_accuracies(loop.play()) == pytest.approx(loop.recorded_edge_accuracies())


def test_a_rule_gives_each_edge_its_own_model(by_hand):
    loop = by_hand("cloud_rule=rules_for_tests.Swaps")
    loop.start_of = lambda edge, cloud: loop.edges.get(1 - edge, cloud)
    assert loop.edge_accuracies(loop.play()) == pytest.approx(loop.recorded_edge_accuracies())


@pytest.mark.parametrize("api", ["server", "serverapp"])
@pytest.mark.parametrize("given", ["keep_edge_rule=true", "cloud_mixing=0.5"])
def test_an_edges_momentum_outlasts_the_round(api, given, by_hand):
    loop = by_hand(f"{given} edge_rule=flwr.{api}.strategy.FedAvgM edge_rule.server_momentum=0.5")
    loop.mixing, velocity = loop.settings.cloud_mixing, defaultdict(int)

    def merged(edge, start, updates, samples):
        velocity[edge] = 0.5 * velocity[edge] + flat(start) - flat(mean(updates, samples))
        return shaped(flat(start) - velocity[edge], start)

    loop.merged = merged
    loop.play()


@pytest.mark.parametrize("engine", ["auto", "plain", "batched"])
def test_flipped_labels(engine, by_hand):
    loop = by_hand(f"attack=label_flip attack.share=0.25 train.engine={engine}")
    loop.labels = lambda vehicle, labels: 9 - labels if loop.attacks(vehicle) else labels
    loop.play()
    assert loop.result.vehicles.attacker.sum() == 2 and loop.result.uploads.attacker.any()


def test_flipped_signs(by_hand):
    loop = by_hand("attack=sign_flip attack.share=0.4 attack.scale=3")
    loop.sent = lambda vehicle, change, slot: -3 * change if loop.attacks(vehicle) else change
    loop.play()
    assert loop.result.uploads.attacker.any()


def test_added_noise(by_hand):
    loop = by_hand("attack=noise attack.share=0.5 attack.std=0.02")

    def sent(vehicle, change, slot):
        noise = stream(0, "attack", vehicle, slot).standard_normal(len(change), "f4")
        return change + 0.02 * loop.attacks(vehicle) * torch.tensor(noise)

    loop.sent = sent
    loop.play()


def exact_epsilon(sigma, delta):
    """Balle and Wang (2018), Theorem 8, for a sensitivity of 1."""

    def excess(epsilon):
        near, far = 1 / (2 * sigma) - epsilon * sigma, -1 / (2 * sigma) - epsilon * sigma
        return stats.norm.cdf(near) - math.exp(epsilon + stats.norm.logcdf(far)) - delta

    return optimize.brentq(excess, 0, 1e4)


def test_clipping_noise_and_epsilon(by_hand):
    loop = by_hand("privacy=gaussian privacy.clip=0.05 privacy.noise=0.7")

    def sent(vehicle, change, slot):
        assert change.norm() > 0.05
        noise = stream(0, "privacy", vehicle, slot).standard_normal(len(change))
        return change * 0.05 / change.norm() + 0.7 * 0.05 * torch.tensor(noise)

    loop.sent = sent
    loop.play()
    fits, summary = loop.result.uploads.vehicle.value_counts(), loop.result.summary
    assert summary["epsilon"] == pytest.approx(exact_epsilon(0.7 / fits.max() ** 0.5, 1e-5))
    assert summary["epsilon_replaced"] == pytest.approx(
        exact_epsilon(0.35 / fits.max() ** 0.5, 1e-5)
    )
    least = exact_epsilon(0.7 / fits.min() ** 0.5, 1e-5)
    assert loop.result.vehicles.epsilon.min() == pytest.approx(least)


def test_a_rounded_download(by_hand):
    loop = by_hand("download_compression=transforms_for_tests.Hundredths")
    loop.received = lambda model, slot: shaped(flat(model).round(decimals=2), model)
    loop.play()
