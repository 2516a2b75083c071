"""The league's tracks in conf/league/: their terms, their methods, and the stored results."""

import csv
from pathlib import Path

from aptevs_flwr.settings.base import Count, Section, validate
from aptevs_flwr.settings.hydra import CONF, read_yaml
from aptevs_flwr.settings.request import Request
from aptevs_flwr.support.errors import InputError

FOLDER = CONF / "league"
DEFAULT = "highway"


class Entrant(Section):
    """A method of a track: the words of its first trial, and those of its search."""

    start: str  # the first trial
    search: str = ""  # ranges, in Hydra's sweep syntax
    ours: bool = False


class Track(Section):
    """One road and one set of terms, on which methods are ranked."""

    name: str
    version: Count
    title: str
    terms: str
    papers_levers: bool = False  # if so, a method chooses only M, N and the learning rate
    seeds: Count  # from 0 up; the finalists run them all
    heat_seeds: Count  # the first of those, which every stored method runs
    tuning_seeds: list[int]
    trials: Count
    shared: Entrant  # what is added to each of the methods
    methods: dict[str, Entrant]

    @property
    def request(self) -> Request:
        """Its terms, which hold for every method."""
        return Request.parse(self.terms)

    @property
    def runs_file(self) -> Path:
        """The stored runs of its tuned methods."""
        return FOLDER / "results" / f"{self.name}_runs.csv"

    @property
    def trials_file(self) -> Path:
        """The stored trials of their searches."""
        return FOLDER / "results" / f"{self.name}_trials.csv"

    @property
    def rivals(self) -> list[str]:
        """The methods that are not ours."""
        return [name for name, entrant in self.methods.items() if not entrant.ours]

    def tuned(self) -> dict[str, str]:
        """The settings with which each method's stored runs were made."""
        with self.runs_file.open(encoding="utf-8") as file:
            return {row["method"]: row["settings"] for row in csv.DictReader(file)}


def _listed() -> dict[str, dict[str, object]]:
    return read_yaml(FOLDER / "tracks.yaml")["tracks"]


def names() -> list[str]:
    return list(_listed())


def track(name: str) -> Track:
    listed = _listed()
    if name not in listed:
        raise InputError(f"the league has no track {name}; choose from {', '.join(listed)}")
    return validate(Track, {"name": name, **listed[name]}, name)


def studies() -> dict[str, str]:
    """For each study that plays a track's tuned methods, that track."""
    return {"league": DEFAULT} | {f"league_{name}": name for name in names()}


def grids(name: str) -> list[Request]:
    """A sweep for each of the track's methods, as it was tuned."""
    played = track(name)
    common = played.request | Request.parse(f"seed=range({played.heat_seeds})")
    return [common | {"method": key} | Request.parse(own) for key, own in played.tuned().items()]
