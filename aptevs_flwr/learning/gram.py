"""SGD on the light model without touching its large first layer at each step.

A step adds a combination of the shard's own inputs X to that layer, so after any number of steps
it is W + AᵀX and its outputs are XWᵀ + (XXᵀ)A. Training the small matrix A is the same algorithm
for a third of the arithmetic. NumPy multiplies each vehicle's matrices on their own, so a
vehicle's result does not depend on who shares its batch.
"""

from functools import lru_cache, partial

import numpy as np
from threadpoolctl import threadpool_limits

from aptevs_flwr.learning.datasets import Dataset
from aptevs_flwr.learning.shards import Lesson
from aptevs_flwr.learning.trainer import Sgd, Trained, Weights, in_cohorts

_CACHED_SHARDS = 256


class GramTrainer:
    def __init__(self, data: Dataset) -> None:
        # More threads would change the order of sums, and these matrices are too small to gain.
        threadpool_limits(1, "blas")
        self.data = data
        # A vehicle trains many times while it crosses the road.
        self._slot = lru_cache(_CACHED_SHARDS)(lambda rows: [])

    def _gram(self, rows: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        slot = self._slot(rows.tobytes())
        if not slot:
            slot.append(inputs @ inputs.T + 1)  # the 1 is the bias's input
        return slot[0]

    def fit(self, start: Weights, lessons: list[Lesson], sgd: Sgd, threads: int) -> list[Trained]:
        with np.errstate(all="ignore"):  # the caller reports divergence
            return in_cohorts(lessons, partial(self._fit_cohort, start, sgd))

    def _fit_cohort(self, start: Weights, sgd: Sgd, lessons: list[Lesson]) -> list[Trained]:
        w1, b1, start_w2, start_b2 = start
        count, samples, hidden = len(lessons), len(lessons[0].rows), len(b1)
        inputs = [self.data.inputs(lesson.rows).reshape(samples, -1) for lesson in lessons]
        pairs = zip(lessons, inputs, strict=True)
        gram = np.concatenate([self._gram(lesson.rows, x) for lesson, x in pairs])
        before = np.concatenate([x @ w1.T + b1 for x in inputs])
        order = np.stack([lesson.order + i * samples for i, lesson in enumerate(lessons)])
        labels = np.concatenate([self.data.labels[lesson.rows] for lesson in lessons])[order]
        # Scores are (vehicle, class, sample): NumPy reduces a middle axis faster than a short last.
        wanted = (labels[:, None] == np.arange(len(start_b2))[:, None]).astype(np.float32)
        scores = np.empty_like(wanted)
        totals = np.empty((count, 1, order.shape[1]), np.float32)

        a = np.zeros((count, samples, hidden), np.float32)
        a_rows = a.reshape(-1, hidden)
        w2 = np.tile(start_w2, (count, 1, 1))
        b2 = np.tile(start_b2[:, None], (count, 1, 1))
        pull = np.float32(sgd.lr * sgd.proximal_mu)
        for batch in lessons[0].batches:
            rows = order[:, batch]
            h = gram.take(rows, axis=0) @ a
            h += before.take(rows, axis=0)
            active = h > 0
            h *= active
            z = w2 @ h.transpose(0, 2, 1)
            z += b2
            z -= np.maximum.reduce(z, axis=1, keepdims=True)
            scores[:, :, batch] = z
            np.exp(z, out=z)
            z /= np.add.reduce(z, axis=1, keepdims=True, out=totals[:, :, batch])
            z -= wanted[:, :, batch]
            z *= np.float32(sgd.lr / rows.shape[1])
            step = z.transpose(0, 2, 1) @ w2
            step *= active
            if pull:
                a -= pull * a
                w2 -= pull * (w2 - start_w2)
                b2 -= pull * (b2 - start_b2[:, None])
            w2 -= z @ h
            b2 -= np.add.reduce(z, axis=2, keepdims=True)
            a_rows[rows] -= step

        losses = np.log(totals[:, 0]) - (scores * wanted).sum(axis=1)
        return [
            Trained(
                [w1 + a[i].T @ x, b1 + a[i].sum(axis=0), w2[i], b2[i, :, 0]], float(loss.mean())
            )
            for i, (x, loss) in enumerate(zip(inputs, losses, strict=True))
        ]
