import numpy as np
from flwr.client import ClientApp, NumPyClient
from flwr.server import ServerApp
from flwr.server.strategy import FedAvg


class Client(NumPyClient):
    def get_parameters(self, config):
        return [np.ones(2, "f4")]

    def fit(self, arrays, config):
        return [arrays[0] * config.get("factor", 2)], 5, {}

    def evaluate(self, arrays, config):
        return float(arrays[0][0]), 5, {}


client = ClientApp(client_fn=lambda context: Client().to_client())
server = ServerApp(strategy=FedAvg(on_fit_config_fn=lambda number: {"factor": 3}))
