"""Finds the header of a tabular trace, and what each of its columns means."""

import csv
import re
from dataclasses import dataclass

FOOT_M = 0.3048

_NAMES = {
    "time": "globaltime timesteptime time timestep timestamp t simtime datetime",
    "id": "vehicleid vehid id vehicle veh carid trackid nodeid node",
    "x": "localx vehiclex x posx xpos positionx vehiclelon longitude lon lng long",
    "y": "localy vehicley y posy ypos positiony vehiclelat latitude lat",
    "speed": "vvel vehiclespeed speed velocity",
    "frame": "frameid",
    "location": "location",
}
_LENGTHS = {"": 1, "m": 1, "km": 1000, "ft": FOOT_M, "deg": 1}
_UNITS: dict[str, dict[str, float]] = {
    "time": {"": 1, "s": 1, "sec": 1, "seconds": 1, "ms": 1e-3},
    "x": _LENGTHS,
    "y": _LENGTHS,
    "speed": {"": 1, "ms": 1, "mps": 1, "kmh": 1 / 3.6, "kph": 1 / 3.6, "mph": 0.44704},
}
_NEEDED = ("time", "id", "x", "y")
_WHITESPACE = r"\s+"
# NGSIM's original text files have no header: 18 columns on motorways, 24 on streets.
_NGSIM = ["vehicleid", "frameid", "", "globaltime", "localx", "localy", *[""] * 5, "vvel"]


@dataclass(frozen=True)
class Layout:
    skipped_lines: int
    separator: str
    header: list[str]
    places: dict[str, int]
    scales: dict[str, float]
    ngsim: bool
    degrees: bool


def _layout(skipped_lines: int, separator: str, header: list[str]) -> Layout:
    names = [re.sub(r"[^a-z0-9]", "", name.lower()) for name in header]
    places, scales = {}, {}
    for column, aliases in _NAMES.items():
        units = _UNITS.get(column, {"": 1})
        known = [
            (alias + unit, scale) for alias in aliases.split() for unit, scale in units.items()
        ]
        for name, scale in reversed(known):
            if name in names:
                places[column], scales[column] = names.index(name), scale
    if all(column in places for column in _NEEDED):
        for column in _NEEDED:
            if names.count(names[places[column]]) > 1:
                raise ValueError(f"two columns are named {header[places[column]]!r}")
    if ngsim := "localx" in names and ("globaltime" in names or "frameid" in names):
        scales |= {"time": 1e-3, "frame": 0.1, "x": FOOT_M, "y": FOOT_M, "speed": FOOT_M}
        if "time" not in places:
            places["time"], scales["time"] = places["frame"], 0.1
    degrees = "y" in places and "lat" in names[places["y"]]
    return Layout(skipped_lines, separator, header, places, scales, ngsim, degrees)


def find_layout(lines: list[str]) -> Layout:
    """The first line that names the needed columns; titles and empty lines may stand above it."""
    layouts = []
    for number, line in enumerate(lines):
        fields = re.sub(r"\s(?=[(\[])", "", line).split()  # a unit stays with its name
        if len(fields) in (18, 24) and re.fullmatch(r"[-\d.\s]+", line):
            return _layout(number, _WHITESPACE, (_NGSIM + [""] * 12)[: len(fields)])
        headers = {mark: next(csv.reader([line[:100_000]], delimiter=mark), []) for mark in ",;\t|"}
        for separator, header in (headers | {_WHITESPACE: fields}).items():
            layouts.append(_layout(number + 1, separator, header))
            if all(column in layouts[-1].places for column in _NEEDED):
                return layouts[-1]
    if not layouts:
        raise ValueError("it is empty")
    best = max(layouts, key=lambda layout: len(layout.places))
    missing = ", ".join(column for column in _NEEDED if column not in best.places)
    raise ValueError(
        f"missing columns: {missing}. A table needs a header with time, id, x and y, and one row"
        " for each vehicle and time; units may be s, ms, m, km, ft or deg"
    )
