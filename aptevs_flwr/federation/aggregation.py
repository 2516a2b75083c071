"""Checking and averaging updates (Eq. 3 to 6), at either tier."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from aptevs_flwr.federation.messages import Config, Update
from aptevs_flwr.learning.models.layout import Layout, Weights

_EXACT_SPAN = 2**32


def is_finite(weights: Weights, before: Weights) -> bool:
    """Wherever it was before: a constant mask may hold infinities."""
    pairs = zip(weights, before, strict=True)
    return all(np.isfinite(a).all() or (np.isfinite(a) >= np.isfinite(b)).all() for a, b in pairs)


def rejection_reason(arrays: Weights, before: Weights) -> str | None:
    """Why these arrays cannot stand for `before`, if they cannot."""
    if [(a.shape, a.dtype) for a in arrays] != [(a.shape, a.dtype) for a in before]:
        return "wrong shapes"
    return None if is_finite(arrays, before) else "non-finite values"


class _Sum:
    """Of one array. A float cannot hold a long integer, so its high part is set aside."""

    def __init__(self, first: np.ndarray, share: float) -> None:
        self.dtype = first.dtype
        is_long = first.dtype.kind in "iu" and first.dtype.itemsize == 8
        self.base = first - np.fmod(first, _EXACT_SPAN) if is_long else None
        self.total = self._low(first) * share

    def _low(self, array: np.ndarray) -> np.ndarray:
        if self.dtype == np.float16:  # too coarse to add up in
            return array.astype(np.float32)
        return array if self.base is None else np.subtract(array, self.base).astype(np.int64)

    def add(self, array: np.ndarray, share: float) -> None:
        self.total += self._low(array) * share

    def result(self, scale: float) -> np.ndarray:
        total = self.total if scale == 1 else self.total * scale
        if self.dtype.kind in "fc":
            return np.asarray(total, self.dtype)
        rounded = np.rint(total).astype(np.int64).astype(self.dtype)
        return np.asarray(rounded if self.base is None else np.add(self.base, rounded))


class RunningMean:
    """A weighted mean that holds one model, however many are added. Integers stay integers."""

    def __init__(self) -> None:
        self._sums: list[_Sum] = []
        self._planned = 0.0
        self._seen = 0.0

    def add(self, arrays: Weights, samples: float, planned: float) -> None:
        """`planned` is what the samples of all updates should add up to."""
        share = samples / planned
        if self._seen:
            for total, array in zip(self._sums, arrays, strict=True):
                total.add(array, share)
        else:
            self._sums = [_Sum(array, share) for array in arrays]
        self._planned = planned
        self._seen += samples

    def result(self) -> Weights:
        """Empty if nothing was added."""
        return [total.result(self._planned / self._seen) for total in self._sums]


def weighted_mean(updates: list[Weights], samples: Sequence[float]) -> Weights:
    """Summed in the order given."""
    mean = RunningMean()
    planned = sum(samples)
    for arrays, own in zip(updates, samples, strict=True):
        mean.add(arrays, own, planned)
    return mean.result()


def mean_report(updates: Sequence[Update]) -> Update:
    """Without arrays. A number is averaged over those who report it; text passes if all agree."""
    metrics: Config = {}
    for key in dict.fromkeys(key for update in updates for key in update.metrics):
        reporting = [update for update in updates if key in update.metrics]
        values = [update.metrics[key] for update in reporting]
        if all(value == values[0] for value in values):
            metrics[key] = values[0]
        elif _are_numbers(values):
            samples = [update.samples for update in reporting]
            metrics[key] = np.average(values, axis=0, weights=samples).tolist()
    total = sum(int(update.samples) for update in updates)
    loss = sum(update.loss * int(update.samples) for update in updates) / (total or math.nan)
    return Update(arrays=[], samples=total, metrics=metrics, loss=loss)


def _are_numbers(values: list[Any]) -> bool:
    """Or lists of numbers, all of one length."""
    rows = [value if isinstance(value, list) else [value] for value in values]
    alike = len({np.shape(value) for value in values}) == 1
    return alike and all(isinstance(number, Real) for row in rows for number in row)


def change_norm(after: Weights, before: Weights, counted: Iterable[bool]) -> float:
    pairs = compress(zip(after, before, strict=True), counted)
    # Not by BLAS, whose sum depends on its number of threads.
    with np.errstate(over="ignore"):
        return math.sqrt(sum(float(np.square(new - old).sum()) for new, old in pairs))


def as_change(update: Update, start: Weights, layout: Layout) -> Update:
    """Only trained arrays become differences. The others keep their new values."""
    triples = zip(start, update.arrays, layout.trained, strict=True)
    arrays = [new - old if is_trained else new for old, new, is_trained in triples]
    return replace(update, arrays=arrays, is_change=True)


def as_model(update: Update, model: Weights, weight: float, layout: Layout) -> Update:
    """What the update makes of `model`, if it counts with this weight."""
    if not update.is_change and weight == 1:
        return update
    change = update if update.is_change else as_change(update, model, layout)
    triples = zip(model, change.arrays, layout.trained, strict=True)
    arrays = [old + weight * new if is_trained else new for old, new, is_trained in triples]
    return replace(update, arrays=arrays, is_change=False)
