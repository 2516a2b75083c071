"""Local training (Eq. 1 and 2): what every engine takes and gives."""

from typing import NamedTuple, Protocol

from aptevs_flwr.learning.data.shards import Minibatches
from aptevs_flwr.learning.models.layout import Weights


class Sgd(NamedTuple):
    """What a fit's config says of its optimiser."""

    lr: float
    proximal_mu: float = 0.0  # FedProx's pull toward the anchor
    anchor: Weights | None = None  # by default, the starting weights


class Trained(NamedTuple):
    """The arrays after a fit, and its training loss."""

    weights: Weights
    loss: float


class Trainer(Protocol):
    """An engine. Each gives the results of a plain torch loop, up to rounding."""

    def fit(self, start: Weights, fits: list[Minibatches], sgd: Sgd, threads: int) -> list[Trained]:
        """One result per work, whatever the number of threads."""
