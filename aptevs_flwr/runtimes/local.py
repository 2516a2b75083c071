"""runtime=local: Flower's Server, with edges and vehicles in its own process."""

from aptevs_flwr.federation.cloud import CloudServer, CloudStrategy
from aptevs_flwr.federation.edge import EdgeClient, in_process
from aptevs_flwr.federation.experiment import Experiment
from aptevs_flwr.federation.vehicle import VehicleClient


def server(experiment: Experiment) -> CloudServer:
    edge = EdgeClient(in_process(VehicleClient()))
    return CloudServer(CloudStrategy(experiment), in_process(edge), experiment.settings.workers)


def play(experiment: Experiment) -> None:
    server(experiment).play()
