"""A host's side: the data and the trainer of one run, shared by all its vehicles."""

import math
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache

import numpy as np

from aptevs_flwr.federation.aggregation import is_finite
from aptevs_flwr.federation.builtin import data as sources
from aptevs_flwr.federation.messages import Job
from aptevs_flwr.federation.private import PrivateArrays
from aptevs_flwr.federation.problem import Lesson, Result, check_frozen
from aptevs_flwr.learning.chain import Chain
from aptevs_flwr.learning.datasets import Dataset
from aptevs_flwr.learning.engines import first_arrays, frozen_arrays, make_trainer
from aptevs_flwr.learning.layout import Named, Role
from aptevs_flwr.learning.shards import LocalWork, local_work
from aptevs_flwr.learning.trainer import Sgd, Trained, Weights
from aptevs_flwr.support.errors import RunError
from aptevs_flwr.support.seeding import stream


class BuiltinLearner:
    def __init__(self, job: Job, chain: Chain, data: Dataset | None) -> None:
        self.settings = settings = job.settings
        self.layout = layout = job.layout
        train = data or sources.load(settings, "train")
        sources.validation_rows(settings, train)
        shards = sources.shards_of(settings, train)
        self.trainer = make_trainer(settings, train, job.classes, bool(chain.steering))
        if job.frozen_digest:
            check_frozen(job, frozen_arrays(self.trainer))
        first: Named = {}
        self._moving = layout.named(Role.TRAINED)  # the arrays that have gradients
        if layout.named(Role.PRIVATE):
            first, self._moving = first_arrays(settings, train, job.classes)
        self.private = PrivateArrays(layout, first)
        self._rows = lru_cache(4096)(lambda *vehicle: shards.rows(train.by_class, *vehicle))

    def _work(self, lesson: Lesson) -> LocalWork:
        fit = lesson.task.fit
        rng = stream(self.settings.seed, "order", fit.vehicle, lesson.slot)
        rows = self._rows(fit.vehicle, fit.samples, fit.zone)
        work = local_work(rows, self.settings.train, rng, fit.steps)
        return replace(work, offset=self._offset(lesson), edit=lesson.fit.edit_data)

    def _offset(self, lesson: Lesson) -> Weights | None:
        """Transforms steer the shared arrays alone."""
        if (offset := lesson.fit.gradient_offset) is None:
            return None
        shared = dict(zip(self.layout.named(Role.TRAINED), offset, strict=False))
        return [shared.get(name, np.zeros((), np.float32)) for name in self._moving]

    def _whole(self, weights: Weights, lesson: Lesson) -> Weights:
        return self.layout.fitted_from(weights, self.private.among(lesson.states))

    def _sgd(self, lesson: Lesson) -> Sgd:
        config = lesson.fit.config
        if pull := lesson.task.pull:
            return Sgd(float(config["lr"]), pull.mu, self._whole(pull.anchor, lesson))
        return Sgd(float(config["lr"]), float(config.get("proximal_mu", 0)))

    def train(self, lessons: list[Lesson], threads: int) -> list[Result]:
        batches = defaultdict(list)  # of those that start alike
        for number, lesson in enumerate(lessons):
            sgd = self._sgd(lesson)
            arrays = [*self._whole(lesson.fit.start, lesson), *(sgd.anchor or ())]
            batches[sgd.lr, sgd.proximal_mu, *map(id, arrays)].append(number)
        trained: dict[int, Trained] = {}
        for numbers in batches.values():
            results = self._batch([lessons[number] for number in numbers], threads)
            trained.update(zip(numbers, results, strict=True))
        return [self._result(lesson, trained[number]) for number, lesson in enumerate(lessons)]

    def _result(self, lesson: Lesson, trained: Trained) -> Result:
        names = (entry.name for entry in self.layout.fitted)
        model = dict(zip(names, trained.weights, strict=True))
        start = self._whole(lesson.fit.start, lesson)
        is_sound = math.isfinite(trained.loss) and is_finite(trained.weights, start)
        if is_sound:
            self.private.keep(lesson.states, model)
        elif lesson.fit.round == 1 and not self.settings.studies_harm:
            raise RunError(
                "training diverged to non-finite weights; try a train.lr below"
                f" {self.settings.train.lr:g}"
            )
        return Result(
            weights=self.layout.weights_in(model),
            loss=trained.loss,
            samples=lesson.task.fit.samples,
            metrics=dict.fromkeys(("loss", "train_loss"), trained.loss),
            has_diverged=not is_sound,
        )

    def _batch(self, lessons: list[Lesson], threads: int) -> list[Trained]:
        start, works = self._whole(lessons[0].fit.start, lessons[0]), list(map(self._work, lessons))
        return self.trainer.fit(start, works, self._sgd(lessons[0]), threads)
