"""Code that hears of each finished round. It runs in the cloud, and cannot change the run."""

import inspect
from pathlib import Path
from typing import Any

from aptevs_flwr.settings import plugins
from aptevs_flwr.settings.base import Plugin
from aptevs_flwr.support.errors import InputError


class Callback:
    """Hears of a run's rounds. Name yours as `callback=module.Class`."""

    def start(self, folder: Path, finished_rounds: int) -> None:
        """Called when a run starts, and again whenever it is resumed."""

    def on_round(self, row: dict[str, Any]) -> None:
        """`row` is the round's row of rounds.csv."""

    def close(self) -> None:
        """Called when the run ends or is interrupted."""


class _Function(Callback):
    def __init__(self, function: Any, arguments: dict[str, Any]) -> None:
        self.function = function
        self.arguments = arguments

    def on_round(self, row: dict[str, Any]) -> None:
        self.function(row, **self.arguments)


class TensorBoard(Callback):
    """Writes every number of each round to tensorboard/ in the run's folder."""

    def __init__(self) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise InputError(
                "callback=tensorboard needs pip install 'aptevs-flwr[tensorboard]'"
            ) from None
        self.open_writer = SummaryWriter

    def start(self, folder: Path, finished_rounds: int) -> None:
        self.writer = self.open_writer(str(folder / "tensorboard"), purge_step=finished_rounds + 1)

    def on_round(self, row: dict[str, Any]) -> None:
        for name, value in row.items():
            if name != "round" and isinstance(value, int | float):
                self.writer.add_scalar(name, value, row["round"])
        self.writer.flush()

    def close(self) -> None:
        self.writer.close()


def built_callback(plugin: Plugin) -> Callback:
    if not plugin.factory:
        return Callback()
    target = plugins.locate("callback", plugin)
    if inspect.isfunction(target):
        return _Function(target, plugin.model_extra or {})
    callback = plugins.build("callback", plugin)
    if not isinstance(callback, Callback):
        raise InputError(f"callback: {plugin.factory} is no function and no aptevs_flwr.Callback")
    return callback
