"""Vehicles: a stateless NumPyClient that is whichever vehicles its instruction names."""

import threading
from typing import Any

import numpy as np
from flwr.client import NumPyClient

from aptevs_flwr.federation import wire
from aptevs_flwr.federation.kinds import kind_of
from aptevs_flwr.federation.messages import HostInstruction, HostReply, Job, Task, Update
from aptevs_flwr.federation.problem import Learner, Lesson, Result
from aptevs_flwr.learning.chain import Chain, Passage
from aptevs_flwr.learning.datasets import Dataset
from aptevs_flwr.learning.trainer import Weights
from aptevs_flwr.learning.transforms import VehicleFit
from aptevs_flwr.settings import plugins
from aptevs_flwr.support.errors import RunError
from aptevs_flwr.support.packing import pack, unpack


def _read_only(weights: Weights) -> Weights:
    views = [np.asarray(array).view() for array in weights]
    for view in views:
        view.flags.writeable = False
    return views


def _packed(states: dict[str, Any]) -> bytes:
    try:
        return pack(states)
    except TypeError as error:
        raise RunError(f"{', '.join(states)}: a vehicle's state cannot be kept: {error}") from None


def _lesson(task: Task, start: Weights, instruction: HostInstruction) -> Lesson:
    setting = instruction.setting
    fit = VehicleFit(
        vehicle=task.fit.vehicle,
        round=setting.round,
        layout=setting.job.layout,
        start=list(start),
        config=dict(task.instruction.config),
        steps=task.fit.steps,
        bits_per_value=task.fit.bits_per_value,
        participation=setting.participation,
        classes=setting.job.classes,
        sent=start,
        _attacks=bool(setting.job.attackers.among(np.array([task.fit.vehicle]))[0]),
    )
    states = unpack(task.state) if task.state else {}
    return Lesson(task=task, fit=fit, slot=instruction.slot, states=states)


def _uploaded(passage: Passage, result: Result) -> Update:
    """What reaches the edge of a finished fit."""
    fit = passage.fit
    if result.has_diverged and not passage.is_private:
        return Update(arrays=[], samples=result.samples, has_diverged=True)
    # Under privacy, even a divergence must not show, so it counts as no change.
    trained = fit.start if result.has_diverged else result.weights
    fit.weights = [*trained, *fit.start[len(trained) :]]
    fit.metrics |= result.metrics
    with np.errstate(over="ignore", invalid="ignore"):  # the edge rejects what overflows
        passage.call("after_fit")
        passage.call("after_upload")
    update = Update(
        arrays=fit.weights, samples=result.samples, metrics=fit.metrics, loss=result.loss
    )
    return update.without_reports() if passage.is_private else update


class VehicleClient(NumPyClient):
    def __init__(self, data: Dataset | None = None) -> None:
        """`data` stands in for the training files, on a machine that lacks them."""
        self._lock, self._data = threading.Lock(), data
        self._built: tuple[Job, Learner, Chain] | None = None

    def _parts(self, job: Job) -> tuple[Learner, Chain]:
        with self._lock:
            if not self._built or self._built[0].text != job.text:
                plugins.add_code_dirs(job.settings.code_dirs)
                chain = Chain(job.settings)
                self._built = job, kind_of(job.settings).learner(job, chain, self._data), chain
            return self._built[1:]

    def fit(self, parameters: Weights, config: wire.FlowerConfig) -> wire.FlowerReply:
        return wire.answered(
            "a vehicle", lambda: self.train(wire.decode(HostInstruction, parameters, config))
        )

    def train(self, instruction: HostInstruction) -> HostReply:
        learner, chain = self._parts(instruction.setting.job)
        # Vehicles that start from the same arrays still do, so that they can train as a batch.
        starts = {id(t.instruction.weights): t.instruction.weights for t in instruction.tasks}
        starts = {key: _read_only(weights) for key, weights in starts.items()}
        lessons = [
            _lesson(task, starts[id(task.instruction.weights)], instruction)
            for task in instruction.tasks
        ]
        seed, common = instruction.setting.job.settings.seed, dict[Any, Any]()
        passages = [Passage(chain, x.fit, x.states, seed, x.slot, common) for x in lessons]
        for passage in passages:
            passage.call("before_fit")
        results = learner.train(lessons, instruction.setting.threads)

        updates = list(map(_uploaded, passages, results))
        return HostReply(
            updates=updates,
            states={x.fit.vehicle: _packed(x.states) for x in lessons if x.states or x.task.state},
            notes=list(dict.fromkeys(note for result in results for note in result.notes)),
        )
