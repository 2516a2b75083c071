"""A table of the places where edges stand, such as OpenCellID's."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aptevs_flwr.tables import columns, files
from aptevs_flwr.tables import degrees as globe
from aptevs_flwr.tables.cells import numbers_of, refuse_first
from aptevs_flwr.tables.table import find_table

MAX_BYTES = 8_000_000_000  # OpenCellID's whole world, unpacked
MAX_SITES = 1000
_FARTHEST_M = 1e6  # from a site to the nearest other
_FARTHEST_ORIGIN_M = 1e5
_DEGREE_M = 111_000
# OpenCellID's files for single countries have no header.
_OPENCELLID_ROW = re.compile(r"(GSM|UMTS|CDMA|LTE|NR)(,[-\d.]*){13}\s")
_OPENCELLID = "radio mcc net area cell unit lon lat range samples changeable created updated signal"


class Sites(NamedTuple):
    """Pairs of x and y, or of longitude and latitude, and in words how they were read."""

    places: list[list[float]]
    degrees: bool
    reading: str


def _without_strays(places: np.ndarray, unit_m: float) -> np.ndarray:
    """A site far from every other is a placeholder: (0, 0) is dropped, and any other refused."""
    if len(places) < 2:
        return places
    distances_m = np.linalg.norm(places[:, None] - places, axis=2) * unit_m
    np.fill_diagonal(distances_m, np.inf)
    is_stray = distances_m.min(axis=1) > np.where(
        places.any(axis=1), _FARTHEST_M, _FARTHEST_ORIGIN_M
    )
    for x, y in places[is_stray & places.any(axis=1)]:
        raise ValueError(
            f"the site at ({x:.8g}, {y:.8g}) is over {_FARTHEST_M / 1000:,.0f} km from every other;"
            " remove it, or set road.sites_box"
        )
    return places[~is_stray]


def _read(path: Path, box: Sequence[float] | None, where: Mapping[str, Any]) -> Sites:
    header = _OPENCELLID.split() if _OPENCELLID_ROW.match(files.head_of(path, MAX_BYTES)) else None
    table = find_table(
        path, MAX_BYTES, lambda h: sum(map(bool, columns.position_in(h)[:2])), header
    )
    *found, degrees = columns.position_in(table.header)
    axes = list(filter(None, map(columns.first_of, found)))
    if len(axes) < 2:
        raise files.OtherKind(f"it needs the columns x and y, or lon and lat: {table.listed}")
    scales = [axis.scale(columns.PLACE_UNITS, "it to m, km, ft or deg") or 1 for axis in axes]
    filters: dict[Any, int] = {
        f"where {key}": table.place_of(key, "road.sites_where") for key in where
    }
    places = dict[tuple[float, ...], None]()
    count = 0
    notation = globe.Notation()
    unplaced = 0
    for chunk in table.chunks({0: axes[0].place, 1: axes[1].place} | filters, text=filters):
        rows = columns.matching(chunk, where)
        count = count + len(chunk)
        is_empty = rows[0].isna() & rows[1].isna()
        unplaced += int(is_empty.sum())
        rows = rows[~is_empty]
        xy = np.column_stack([numbers_of(rows[axis]) for axis in (0, 1)])
        for axis in (0, 1):
            refuse_first(rows[axis][~np.isfinite(xy[:, axis])], "is no coordinate")
        if degrees:
            xy = np.column_stack(notation(*xy.T))
            is_placed = globe.is_fix(*xy.T)
            unplaced += int((~is_placed).sum())
            xy = xy[is_placed]
        if box:
            xy = xy[((box[:2] <= xy) & (xy <= box[2:])).all(axis=1)]
        places |= dict.fromkeys(map(tuple, (xy * scales).tolist()))  # a mast has several cells
        if len(places) > MAX_SITES:
            raise ValueError(
                f"it has over {MAX_SITES:,} sites; keep fewer with"
                " 'road.sites_box=[WEST,SOUTH,EAST,NORTH]' or road.sites_where.radio=LTE"
            )
    if not places and count > unplaced:
        raise ValueError("no site passes road.sites_box and road.sites_where")
    if not places:
        raise ValueError("no row has a place" if count else "no rows")
    kept = _without_strays(np.array(list(places)), _DEGREE_M if degrees else 1)
    unplaced += len(places) - len(kept)
    ends = zip(axes, kept.min(axis=0), kept.max(axis=0), strict=True)
    spans = ", ".join(f"{axis.name} {low:.8g} to {high:.8g}" for axis, low, high in ends)
    unit = f"degrees{notation.reading}" if degrees else "metres"
    reading = f"{len(kept)} sites from {count:,} rows, in {unit}: {spans}"
    if unplaced:
        reading += f"; left out {unplaced:,} without a fix: empty, at (0, 0) or off the globe"
    return Sites(kept.tolist(), degrees, reading)


def read_sites(path: Path, box: Sequence[float] | None, where: Mapping[str, Any]) -> Sites:
    """`box` holds the least x and y and then the greatest, in the file's own numbers."""
    with files.worded(f"road.sites: {path}"):
        return _read(path, box, where)
