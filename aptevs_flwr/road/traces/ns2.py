"""ns-2 mobility files: true waypoints, or positions that SUMO exported in their form."""

import math
import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from aptevs_flwr.road.traces.samples import CHUNK, MAX_SAMPLES, Samples, Source
from aptevs_flwr.tables.units import SPEED

COMMAND = re.compile(
    r"""^\s*(?:\$\w+\s+at\s+(\S+)\s+["{]\s*)?\\?\$(?:\w+\(([^\s()]+)\)|(\w+))\s+"""
    r"""(?:setdest\s+(\S+)\s+(\S+)\s+([^\s"};]+)|set\s+([XY])_\s+([^\s"};]+))""",
    re.MULTILINE,
)
_JUMP_S = 1e-3
_NAN = math.nan


class _Script:
    """Rows of time, node, x, y and speed. A timed `set X_` has no speed, and only one axis."""

    def __init__(self, lines: Iterable[str], scales: dict[str, float]) -> None:
        nodes: dict[str, int] = {}
        starts: dict[tuple[int, str], float] = {}
        table = array("d")
        for number, line in enumerate(lines, 1):
            if not (command := COMMAND.match(line)):
                if "setdest" in line and not line.lstrip().startswith("#"):
                    raise ValueError(f"line {number}: expected setdest X Y SPEED")
                continue
            at, index, name, x, y, speed, axis, value = command.groups()
            node = nodes.setdefault(index or name, len(nodes))
            try:
                if not axis:
                    table.extend((float(at or 0), node, float(x), float(y), float(speed)))
                elif at:
                    xy = (float(value), _NAN) if axis == "X" else (_NAN, float(value))
                    table.extend((float(at), node, *xy, _NAN))
                else:
                    starts[node, axis] = float(value)
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
            if len(table) > 5 * MAX_SAMPLES:
                raise ValueError(f"it has more than {MAX_SAMPLES:,} samples, the limit")
        self.names = np.array(list(nodes), object)
        places = [[starts.get((node, axis), _NAN) for axis in "XY"] for node in nodes.values()]
        self.starts = (np.array(places) * scales.get("x", 1)).tolist()
        self.rows = np.frombuffer(table).reshape(-1, 5)
        self.rows *= [scales.get(key, 1) for key in ("time", "node", "x", "y", "speed")]

    def holds_positions(self) -> bool:
        """SUMO first sends each node to where it is, and then states the speed of the past step."""
        rows = self.rows[:CHUNK]
        if not len(rows) or np.isnan(rows).any():
            return False
        rows = rows[np.lexsort((rows[:, 0], rows[:, 1]))]
        first = np.diff(rows[:, 1], prepend=-1) > 0
        starts = np.array(self.starts)[rows[first, 1].astype(int)]
        steps = np.diff(rows, axis=0)[~first[1:]]
        driven_m = np.hypot(*steps[:, 2:4].T)
        stated_m = steps[:, 0] * rows[~first, 4]
        sizes = np.array([[SPEED[unit]] for unit in ("mps", "kmh", "mph")])
        agree = np.isclose(driven_m, stated_m * sizes, rtol=0.25, atol=0.5).sum(axis=1).max()
        return np.allclose(rows[first, 2:4], starts, 0, 0.01) and 2 * agree > len(steps)

    def corners(self) -> Iterator[tuple[float, ...]]:
        """Rows of time, node, x and y, between which each node moves straight and evenly."""
        # A leg runs from (t0, start) to (t1, end); points are complex numbers.
        legs = [(0.0, complex(*xy), 0.0, complex(*xy)) for xy in self.starts]
        for row in np.argsort(self.rows[:, 0], kind="stable"):
            at, node, x, y, speed = self.rows[row].tolist()
            t0, start, t1, end = legs[int(node)]
            here = end if at >= t1 or t0 == t1 else start + (end - start) * (at - t0) / (t1 - t0)
            if math.isnan(speed):
                there = complex(here.real, y) if math.isnan(x) else complex(x, here.imag)
                legs[int(node)] = (
                    (at + _JUMP_S, there, at + _JUMP_S, there) if at else (0, there) * 2
                )
                if t0 > at or math.isnan(abs(here)) or not at:
                    continue
            elif math.isnan(abs(here)):
                raise ValueError(f"node {self.names[int(node)]} moves before X_ and Y_ are set")
            else:
                there = complex(x, y) if speed > 0 else here
                legs[int(node)] = (at, here, at + abs(there - here) / (speed or 1), there)
            yield t0, node, start.real, start.imag
            if t0 < t1 < at - _JUMP_S:
                yield t1, node, end.real, end.imag
            if math.isnan(speed):
                yield at, node, here.real, here.imag
        last_s = max(leg[2] for leg in legs)
        for node, (t0, start, t1, end) in enumerate(legs):
            for time_s, point in ((t0, start), (t1, end), (last_s, end)):
                yield time_s, node, point.real, point.imag


def read(lines: Iterable[str], scales: dict[str, float]) -> Iterator[Samples]:
    script = _Script(lines, scales)
    source = Source("ns-2 positions", position_m=scales.get("x", 1))
    if script.holds_positions():
        for first in range(0, len(script.rows), CHUNK):
            time_s, node, x, y, speed_mps = script.rows[first : first + CHUNK].T
            yield Samples(script.names[node.astype(int)], time_s, x, y, speed_mps, source)
        return
    corners = script.corners()
    speed_mps = script.rows[:, 4]
    source = source._replace(reading="ns-2 waypoints", waypoints=True)
    while chunk := list(islice(corners, CHUNK)):
        time_s, node, x, y = np.array(chunk).T
        yield Samples(script.names[node.astype(int)], time_s, x, y, speed_mps, source)
        speed_mps = speed_mps[:0]
