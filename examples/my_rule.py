"""aptevs run code_dirs=[examples] edge_rule=my_rule.Median"""

from typing import Any

import numpy as np
from flwr.common import Parameters, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.strategy import FedAvg


class Median(FedAvg):
    """Each weight's median over the updates. It serves as `cloud_rule` too."""

    def aggregate_fit(
        self, server_round: int, results: list[Any], failures: list[Any]
    ) -> tuple[Parameters, dict[str, Any]]:
        updates = [parameters_to_ndarrays(result.parameters) for _, result in results]
        layers = zip(*updates, strict=True)
        return ndarrays_to_parameters([np.median(layer, axis=0) for layer in layers]), {}
