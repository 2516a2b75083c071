"""Finds an app's first model. The cloud does, and so does a host that needs its frozen arrays."""

from typing import Any, NamedTuple

from aptevs_flwr.federation.apps.client import App
from aptevs_flwr.federation.apps.server import Server, server_of
from aptevs_flwr.settings import plugins
from aptevs_flwr.settings.base import Plugin
from aptevs_flwr.settings.learning import LIGHT_MODEL
from aptevs_flwr.settings.schema import Settings
from aptevs_flwr.support.errors import InputError
from aptevs_flwr.support.seeding import derived_seed


class FirstModel(NamedTuple):
    """The first model as the app `made` it, and its ServerApp if that was asked."""

    made: Any  # a model, or its arrays
    server: Server | None  # the app's, where it has a say in the run


def _named_model(app: App, settings: Settings) -> Any:
    if initial := app.options.initial:
        plugin = Plugin(_target_=initial) if isinstance(initial, str) else initial
        offered = {"run_config": dict(app.run_config), "context": app.context(0)}
        return plugins.build("vehicle.initial", plugin, None, **offered)
    if settings.model.factory != LIGHT_MODEL:
        return plugins.build("model", settings.model)
    return None


def first_model(app: App, settings: Settings) -> FirstModel:
    """What the settings name, or else as in Flower: the server's weights, and then a client's."""
    seed = derived_seed(settings.seed, "model")
    step = "making the first weights"
    server = None
    if app.project.server_app and app.options.server_app == "always":
        server = server_of(app, seed)
        if server.strategy and server.is_older != app.is_older:  # it serves another client
            server = None
    made = app.call(step, seed, _named_model, app, settings)
    if made is not None:
        return FirstModel(made, server)
    if server and server.first is not None:
        return FirstModel(server.first, server)
    if arrays := app.call(step, seed, app.parameters):
        return FirstModel(arrays, server)
    if app.project.server_app and not server and (spare := server_of(app, seed)).first is not None:
        return FirstModel(spare.first, spare)
    raise InputError(
        f"{app.name} has no get_parameters; name the class or function that makes its"
        " model, as in vehicle.initial=my_app.task.Net"
    )
