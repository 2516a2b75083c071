"""The search that every method of the league gets: the same trials, on the tuning seeds."""

import math
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from aptevs_flwr.app import tuner
from aptevs_flwr.app.league import playing, terms, widening
from aptevs_flwr.runtimes import launch
from aptevs_flwr.settings import keys
from aptevs_flwr.settings.base import flatten
from aptevs_flwr.settings.choices import GROUPS, value_of
from aptevs_flwr.settings.ranges import Choices, Interval, Range
from aptevs_flwr.settings.request import NOTHING, Request
from aptevs_flwr.settings.schema import Settings
from aptevs_flwr.settings.tracks import Track
from aptevs_flwr.settings.uses import Use
from aptevs_flwr.support.errors import InputError, RunError

_RANDOM_TRIALS = 4  # before Optuna's model of the costs takes over
_PATIENCE = 1.6  # a run is cut off at this multiple of the best trial's cost
_UNSEEN = {"train.test_samples": 1}  # the test set has no say, so a trial need not go through it


class Trial(NamedTuple):
    """A row of trials.csv."""

    trial: int
    cost: float  # over the tuning seeds; infinite if a run was cut off or cannot be ranked
    settings: str
    note: str


def _ranges_in(search: Request) -> dict[str, Range]:
    for key, each in search.items():
        if not isinstance(each, Range):
            raise InputError(
                f"--tune takes ranges, such as '{key}=interval(0.1,1)', and not {key}={each}"
            )
        if isinstance(each, Interval) and (each.low >= each.high or each.is_log and each.low <= 0):
            raise InputError(f"{key}: a range must rise, and a logarithmic one lie above 0")
    return search.ranges


class Tuning:
    """Its first trial is `start`. A range applies in the trials whose choices have its key."""

    def __init__(
        self, track: Track, start: Request, search: Request, config_dir: Path | None = None
    ) -> None:
        self.track = track
        self.start = start
        self.config_dir = config_dir
        self.ranges = _ranges_in(Request.parse(track.shared.search) | search)
        self.best = NOTHING
        self._best_cost = math.inf
        self._best_values: dict[str, Any] = {}
        self._check_keys()
        launch.prepare(self._settings({}))
        self._tuner = tuner.Tuner("tpe", {"seed": 0, "n_startup_trials": _RANDOM_TRIALS})
        self._tuner.enqueue(self._first_values(), self.ranges)

    def _request(self, values: dict[str, Any]) -> Request:
        """A new choice takes the place of the start's, with all its keys."""
        changed = [key for key in values if values[key] != self.start.get(key)]
        kept = self.start.where(lambda key: key.partition(".")[0] not in changed)
        return kept.without(*values) | values

    def _settings(self, values: dict[str, Any]) -> Settings:
        return playing.settings_on(self.track, self._request(values), self.config_dir)

    def _keys_under(self, choices: dict[str, Any]) -> set[str]:
        return {*flatten(self._settings(choices).as_dict()), *GROUPS}

    def _check_keys(self) -> None:
        choices = [
            {key: value}
            for key, each in self.ranges.items()
            if isinstance(each, Choices) and key in GROUPS
            for value in each.values
        ]
        known = set().union(*map(self._keys_under, [{}, *choices]))
        for key in self.ranges:
            if key not in known:
                raise InputError(f"--tune: this entry has no key {key}; give it a first value")
            if not keys.use_of(key) & Use.METHOD:
                raise InputError(f"--tune: {key} is no setting of a method")

    def _first_values(self) -> dict[str, Any]:
        """The start's own, for which a range makes room."""
        settings = self._settings({})
        known = self._keys_under({})
        values = {}
        for key, each in self.ranges.items():
            if key not in known:
                continue
            own = value_of(settings, key)
            if isinstance(each, Choices):
                listed = (own, *(value for value in each.values if value != own))
                values[key] = own
                self.ranges[key] = Choices(listed)
            elif own is not None:
                values[key] = own
                self.ranges[key] = widening.holding(each, own)
        return values

    def _suggested(self, trial: tuner.Trial) -> dict[str, Any]:
        values = {key: trial.value(key, each) for key, each in self.ranges.items() if key in GROUPS}
        present = self._keys_under(values) - GROUPS
        return values | {k: trial.value(k, each) for k, each in self.ranges.items() if k in present}

    def _costs(self, values: dict[str, Any]) -> tuple[list[float], str]:
        """One for each tuning seed, or none and the reason."""
        terms.check(self.track, self._settings(values))
        costs = []
        for seed in self.track.tuning_seeds:
            settings = self._settings(values).replace({"seed": seed} | _UNSEEN)
            outcome = playing.played(self.track, settings, _PATIENCE * self._best_cost)
            if not outcome.sound:
                reason = "against the rules" if outcome.stop_reason == "target" else ""
                return [], f"seed {seed}: {reason or outcome.stop_reason}"
            costs.append(outcome.cost)
        return costs, ""

    def _is_accepted(self, values: dict[str, Any]) -> bool:
        try:
            launch.prepare(self._settings(values))
        except InputError:
            return False
        return True

    def _widen(self) -> str:
        """Each range whose best value lies at an end. A coming trial then goes past that end."""
        notes = []
        further = {}
        for key, value in self._best_values.items():
            interval = self.ranges[key]
            if not isinstance(interval, Interval):
                continue
            for end, between in widening.beyond(interval, value):
                if self._is_accepted(self._best_values | {key: end}):
                    self.ranges[key] = widening.holding(interval, end)
                    further[key] = between
                    notes.append(f"{key} widens to {end:g}")
                    break
        if further:
            self._tuner.enqueue(self._best_values | further, self.ranges)
        return "; ".join(notes)

    def trials(self) -> Iterator[Trial]:
        """Plays the track's number of trials, and keeps `best` up to date."""
        for number in range(self.track.trials):
            asked = self._tuner.ask()
            values = {}
            try:
                values = self._suggested(asked)
                costs, note = self._costs(values)
            except (InputError, RunError) as error:
                costs = []
                note = str(error)
            cost = geometric_mean(costs) if costs else math.inf
            self._tuner.tell(asked, cost)
            if cost < self._best_cost:
                self.best = self._request(values)
                self._best_cost = cost
                self._best_values = values
                note = self._widen()
            yield Trial(number, cost, repr(self._request(values)), note)
