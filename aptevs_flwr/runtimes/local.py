"""runtime=local: Flower's Server, with edges and vehicles in its own process."""

from aptevs_flwr.federation.cloud import CloudServer, CloudStrategy
from aptevs_flwr.federation.edge import EdgeClient, in_process
from aptevs_flwr.federation.experiment import Experiment
from aptevs_flwr.federation.vehicle import VehicleClient
from aptevs_flwr.learning.trainer import uses_gram


def server(experiment: Experiment) -> CloudServer:
    edge = EdgeClient(in_process(VehicleClient()))
    # The light model's many small operations would only fight over the interpreter's lock.
    at_once = 1 if uses_gram(experiment.settings) else experiment.settings.workers
    return CloudServer(CloudStrategy(experiment), in_process(edge), at_once)


def play(experiment: Experiment) -> None:
    server(experiment).play()
