"""How an error or a loss follows from what the rounds merged. docs/reinforcement.md has the law."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy import optimize, special

from aptevs_flwr.settings.base import Fraction, Section

_QUANTILES = np.linspace(0, 1, 101)
Exponent = Annotated[float, Field(ge=-50, le=50)]


class Merged(NamedTuple):
    """What one cloud round merged, or arrays of that."""

    length: Any  # in ordinary rounds, counting only edge rounds
    updates: Any  # per edge round
    distinct: Any  # vehicles in the whole round
    step_share: Any  # of the configured local steps
    halvings: Any  # of the upload's size by compression
    staleness: Any

    @classmethod
    def of(
        cls, columns: Mapping[str, np.ndarray], length: float, edge_rounds: int, model_bits: float
    ) -> Self:
        """`columns` are those of uploads.csv, and `step_share`; a row for each merged update."""
        step_share = float(columns["step_share"].mean())
        length /= step_share
        return cls(
            length,
            len(columns["vehicle"]) / max(length * edge_rounds, 1),
            len(set(columns["vehicle"].tolist())),
            step_share,
            max(float(np.log2(model_bits / np.mean(columns["bits"]))), 0),
            float(columns["staleness"].mean()),
        )


class Shape(NamedTuple):
    """The law's constants; those that must be positive are logarithms. The defaults are priors."""

    level: Exponent = -1.0
    floor: Exponent = -2.5
    slope: Exponent = -1.0
    half: Exponent = 0.0
    step_power: Exponent = 0.75
    per_halving: Exponent = 0.0
    per_staleness: Exponent = 0.0
    tilt: Exponent = 0.0
    tilt_updates: Exponent = 0.5
    tilt_distinct: Exponent = 0.5
    tilt_steps: Exponent = 0.5
    tilt_age: Exponent = 0.0
    tilt_length: Exponent = 0.0
    memory: Exponent = -1.0
    per_step: Exponent = 0.0

    def gain(self, merged: Merged) -> Any:
        """The work that a round adds, which lasts."""
        lost = self.per_halving * merged.halvings**2 / 10 + self.per_staleness * merged.staleness
        enough = merged.updates / (merged.updates + np.exp(self.half))
        return merged.length * merged.step_share**self.step_power * enough * np.exp(-lost)

    def push(self, merged: Merged) -> tuple[Any, Any]:
        """The tilt toward a few vehicles' labels that such rounds leave, and how much old stays."""
        crowd = merged.updates**self.tilt_updates * merged.distinct**self.tilt_distinct
        stays = np.exp(-merged.length * merged.step_share / np.exp(self.memory))
        local = merged.step_share**self.tilt_steps * merged.length**self.tilt_length
        return np.exp(self.tilt) * local / crowd, stays

    def log_value(self, work: Any, tilt: Any, merged: Merged) -> Any:
        """The logarithm of the error or the loss, without noise."""
        untilted = np.exp(self.floor) + np.exp(self.level) * (work + 0.1) ** -np.exp(self.slope)
        tilted = np.log(untilted) + tilt * (work + 1) ** -self.tilt_age
        return tilted + self.per_step * np.log(merged.step_share)


class State(NamedTuple):
    """Where a law stands after some rounds."""

    work: float = 0.0
    tilt: float = 0.0
    luck: float = 0.0  # a standard normal number


class Law(Section):
    """A fitted shape, and how real runs scattered around it."""

    shape: Shape
    noise: tuple[Exponent, Exponent, Exponent]  # its log, linear in those of the tilt and the work
    residuals: Annotated[tuple[Exponent, ...], Field(min_length=101, max_length=101)]
    persistence: Fraction  # the correlation of luck, one ordinary round apart

    def advanced(
        self, state: State, merged: Merged, rng: np.random.Generator
    ) -> tuple[State, float]:
        """The state after this round, and the value that is then measured."""
        shape = self.shape
        kept = self.persistence ** (merged.length * merged.step_share)
        push, stays = shape.push(merged)
        tilt = push + stays * (state.tilt - push) if state.work else push
        luck = kept * state.luck + np.sqrt(1 - kept**2) * rng.normal()
        work = state.work + shape.gain(merged)
        scale = np.exp(np.dot(self.noise, [1, np.log(tilt), np.log(work + 1)]))
        residual = scale * np.interp(special.ndtr(luck), _QUANTILES, self.residuals)
        return State(work, tilt, luck), float(
            np.exp(shape.log_value(work, tilt, merged) + residual)
        )


def _paths(shape: Shape, merged: Merged) -> tuple[np.ndarray, np.ndarray]:
    """The work and the tilt, given arrays with a row for each round and a column for each run."""
    tilt, stays = shape.push(merged)
    for row in range(1, len(tilt)):
        tilt[row] += stays[row] * (tilt[row - 1] - tilt[row])
    return shape.gain(merged).cumsum(axis=0), tilt


def fitted_law(runs: Sequence[Sequence[Merged]], values: Sequence[Sequence[float]]) -> Law:
    """Least squares, weighted by the fitted noise. Priors settle what the runs never varied."""
    lengths = np.array(list(map(len, runs)))
    real = np.arange(lengths.max())[:, None] < lengths
    table = np.ones((*real.shape, len(Merged._fields)))
    seen = np.zeros(real.shape)
    for column, (run, measured) in enumerate(zip(runs, values, strict=True)):
        table[: len(run), column] = run
        seen[: len(run), column] = np.log(measured)
    merged = Merged(*np.moveaxis(table, 2, 0))
    prior = np.array(Shape())

    def misfit(constants: np.ndarray, scale: Any) -> np.ndarray:
        shape = Shape(*constants)
        errors = (seen - shape.log_value(*_paths(shape, merged), merged))[real]
        return np.append(errors / scale, constants - prior)

    constants = prior
    scale = np.full(real.sum(), 0.1)
    for _ in range(3):
        constants = optimize.least_squares(
            misfit, constants, bounds=(prior - 6, prior + 6), args=(scale,)
        ).x
        errors = misfit(constants, 1)[: len(scale)]
        work, tilt = (path[real] for path in _paths(Shape(*constants), merged))
        terms = np.column_stack([np.ones(len(work)), np.log(tilt), np.log(work + 1)])
        noise = np.linalg.lstsq(terms, np.log(abs(errors) + 1e-3))[0]
        noise[0] += np.log(np.std(errors / np.exp(terms @ noise)) + 1e-3)
        scale = np.exp(terms @ noise)

    luck = np.full(real.shape, np.nan)
    luck[real] = special.ndtri(((errors / scale).argsort().argsort() + 0.5) / len(errors))
    apart = (merged.length * merged.step_share)[1:][real[1:]]
    pairs = (luck[1:] * luck[:-1])[real[1:]]
    persistence = optimize.minimize_scalar(
        lambda p: ((pairs - p**apart) ** 2).sum(), bounds=(0, 0.99)
    ).x
    return Law(
        shape=Shape(*constants.tolist()),
        noise=tuple(noise.tolist()),
        residuals=tuple(np.quantile(errors / scale, _QUANTILES.clip(0.002, 0.998)).tolist()),
        persistence=float(persistence),
    )
