"""The baseline: Flower's PyTorch quickstart, with our shards, models and number of fits.

32 nodes and flat FedAvg. Each of its rounds is the 32 fits of one 8×4 edge round, and it
evaluates as often as we do. Shards are ready-made tensors, so no fit decodes an image.
"""

import sys
import tempfile
from pathlib import Path

from aptevs_flwr.support import offline

offline.switch_off_calls()

import torch  # noqa: E402
from flwr.client import NumPyClient  # noqa: E402
from flwr.clientapp import ClientApp  # noqa: E402
from flwr.common import ndarrays_to_parameters  # noqa: E402
from flwr.server import ServerAppComponents, ServerConfig  # noqa: E402
from flwr.server.strategy import FedAvg  # noqa: E402
from flwr.serverapp import ServerApp  # noqa: E402
from flwr.simulation import run_simulation  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.data import DataLoader, TensorDataset  # noqa: E402

from aptevs_flwr.learning.data import datasets  # noqa: E402
from aptevs_flwr.learning.data.shards import Sharding  # noqa: E402
from aptevs_flwr.runtimes import ray_cluster  # noqa: E402
from aptevs_flwr.settings.compose import compose  # noqa: E402
from aptevs_flwr.settings.schema import usable_cores  # noqa: E402

NODES = 32


def make_model(name):
    if name == "mlp":
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def get_weights(model):
    return [tensor.cpu().numpy() for tensor in model.state_dict().values()]


def with_weights(model, weights):
    model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, weights), strict=True)))
    return model


def train(model, shard, device="cpu"):
    optimiser = torch.optim.SGD(model.to(device).train().parameters(), lr=0.01)
    loader = DataLoader(shard, batch_size=20, shuffle=True)
    for _ in range(5):
        for images, labels in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images.to(device)), labels.to(device)).backward()
            optimiser.step()
    return get_weights(model)


def tensors(data, rows):
    return torch.tensor(data.inputs(rows)), torch.tensor(data.labels[rows])


class Client(NumPyClient):
    def __init__(self, name, path):
        self.model, self.shard = make_model(name), TensorDataset(*torch.load(path))

    def fit(self, parameters, config):
        return train(with_weights(self.model, parameters), self.shard), len(self.shard), {}


def main(name, cloud_rounds, edge_rounds, folder):
    settings, model = compose([]), make_model(name)
    data, test = (datasets.load(settings.task, None, split) for split in ("train", "test"))
    sharding = Sharding(settings.partition, data.classes, 8, settings.seed)
    for node in range(NODES):
        torch.save(tensors(data, sharding.rows(data.by_class, node, 200, 0)), folder / f"{node}.pt")
    images, labels = tensors(test, slice(None))

    def evaluate(number, weights, config):
        if number and number % edge_rounds == 0:
            with_weights(model, weights).eval()
            with torch.no_grad():
                guesses = torch.cat([model(batch).argmax(1) for batch in images.split(128)])
            accuracy = (guesses == labels).float().mean()
            print("round", NODES * edge_rounds, float(accuracy), flush=True)

    strategy = FedAvg(
        fraction_evaluate=0,
        min_fit_clients=NODES,
        min_available_clients=NODES,
        accept_failures=False,
        evaluate_fn=evaluate,
        initial_parameters=ndarrays_to_parameters(get_weights(model)),
    )
    config = ServerConfig(cloud_rounds * edge_rounds)
    server = ServerApp(server_fn=lambda _: ServerAppComponents(strategy=strategy, config=config))

    def client_fn(context):
        return Client(name, folder / f"{context.node_config['partition-id']}.pt").to_client()

    with ray_cluster.connection(None, usable_cores()):
        resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
        run_simulation(server, ClientApp(client_fn), NODES, backend_config=resources)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], *map(int, sys.argv[2:]), Path(scratch))
