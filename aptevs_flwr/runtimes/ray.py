"""runtime=ray: Flower's simulation engine, with one node for each edge."""

import math
from functools import partial
from importlib.util import find_spec
from typing import Any

import ray
import torch
from flwr.clientapp import ClientApp
from flwr.common import Context
from flwr.serverapp import Grid, ServerApp

from aptevs_flwr.federation.cloud import CloudServer, CloudStrategy
from aptevs_flwr.federation.experiment import Experiment, Listener
from aptevs_flwr.runtimes import grid as grids
from aptevs_flwr.runtimes import ray_cluster
from aptevs_flwr.support import internals
from aptevs_flwr.support.errors import InputError, RunError
from aptevs_flwr.support.interrupts import check_interrupt


def gpu_share(workers: int, gpus: float) -> float:
    """No worker can span two cards. Ray counts shares in steps of 1/10,000."""
    return 10_000 // math.ceil(workers / gpus) / 10_000


def play(experiment: Experiment, listener: Listener) -> None:
    settings = experiment.settings
    courier = internals.Courier()
    runtime = settings.runtime
    edges = settings.edge_count
    on_gpu = settings.device == "cuda"
    workers = runtime.workers or (edges if runtime.address else settings.workers)
    own_gpus = torch.cuda.device_count() if on_gpu else 0
    if not find_spec("flwr.simulation"):
        raise InputError("runtime=ray needs Flower's simulation engine; set runtime=local")
    with (
        ray_cluster.connection(runtime.address, workers, gpus=own_gpus),
        internals.simulation_engine(courier, workers) as end_actors,
    ):
        # Imported here, so that the workers load their own modules meanwhile.
        from flwr.simulation import run_simulation

        check_interrupt()
        cores, gpus = (ray.cluster_resources().get(kind, 0) for kind in ("CPU", "GPU"))
        if not cores or (on_gpu and not gpus):
            raise InputError(f"runtime.address: the cluster has no {'GPU' if cores else 'CPU'}")
        # No closure, since Flower pickles this with every message.
        client_fn: Any = grids.edge_client
        if runtime.address:
            client_fn = partial(ray_cluster.edge_client, ray_cluster.shipment(settings))
        server = ServerApp()

        @server.main()
        def cloud(grid: Grid, context: Context) -> None:
            try:
                nodes = grids.wait_for_nodes(grid, edges, runtime.peer_timeout_s)
                timeout_s = runtime.round_timeout_s
                send = grids.sender(grid, nodes, timeout_s, courier.pause, courier.nodes.put)
                CloudServer(CloudStrategy(experiment, listener), send).play()
            finally:
                end_actors()

        share = gpu_share(workers, gpus) if on_gpu else 0
        resources = {"client_resources": {"num_cpus": 1, "num_gpus": share}}
        run_simulation(server, ClientApp(client_fn), edges, backend_config=resources)  # type: ignore
    if not experiment.stop_reason:
        raise RunError("Flower's simulation engine ended before the run did")
