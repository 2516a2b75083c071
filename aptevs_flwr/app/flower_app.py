"""The project as a standard Flower app, for `flwr run`: in simulation, or on a SuperLink."""

import shlex
from contextlib import suppress

from flwr.clientapp import ClientApp
from flwr.common import Context
from flwr.serverapp import Grid, ServerApp

from aptevs_flwr.runtimes import grid as grids
from aptevs_flwr.support.errors import RunError

_LATECOMERS_S = 10

client = ClientApp(grids.edge_client)
server = ServerApp()


@server.main()
def cloud(grid: Grid, context: Context) -> None:
    # A SuperNode imports this module for every message, and needs none of these.
    from aptevs_flwr.app import runs
    from aptevs_flwr.app.progress import ConsoleProgress
    from aptevs_flwr.federation.cloud import CloudServer, CloudStrategy
    from aptevs_flwr.federation.experiment import Experiment, Listener
    from aptevs_flwr.results import folder as files
    from aptevs_flwr.runtimes import launch
    from aptevs_flwr.settings.request import Request

    settings = runs.settings_to_continue(
        Request.parse(shlex.split(str(context.run_config["overrides"])))
    )

    def play(experiment: Experiment, listener: Listener) -> None:
        grids.wait_for_nodes(grid, 1, settings.runtime.peer_timeout_s)
        with suppress(RunError):  # fewer nodes than edges will do
            grids.wait_for_nodes(grid, settings.edge_count, _LATECOMERS_S)
        send = grids.sender(grid, sorted(grid.get_node_ids()), settings.runtime.round_timeout_s)
        CloudServer(CloudStrategy(experiment, listener), send).play()

    experiment = Experiment(settings)
    path = runs.folder_to_continue(settings)
    progress = ConsoleProgress()
    with files.exclusive(path):
        launch.continue_run(experiment, settings, path, progress, play)
    progress.show_summary(path)
