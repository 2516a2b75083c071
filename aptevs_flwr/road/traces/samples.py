"""What every trace reader yields, and the limits that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aptevs_flwr.settings.world import TraceLayout
from aptevs_flwr.tables import units

MAX_BYTES = 4_000_000_000  # after decompression
MAX_SAMPLES = 25_000_000
MAX_VEHICLES = 1_000_000
MAX_DURATION_S = 30 * 86_400
MAX_ID_LENGTH = 200
CHUNK = 50_000


class Source(NamedTuple):
    """What a file says of itself."""

    reading: str  # its format or its columns, in words
    degrees: bool = False  # x and y are longitude and latitude
    position_m: float = 1  # the size of their unit otherwise
    waypoints: bool = False  # a long step is a long leg, not an absence
    reused_ids: bool = False  # two vehicles may carry one id at once
    has_ids: bool = True
    other_ids: tuple[str, ...] = ()  # further columns that could name the vehicles
    states_time: bool = True  # whether the unit of its times is certain
    states_speed: bool = False


class Samples(NamedTuple):
    """Some rows of a trace, in any order."""

    ids: Sequence[str] | np.ndarray
    time_s: np.ndarray
    x: np.ndarray
    y: np.ndarray
    speed_mps: np.ndarray  # any number of them, NaN where not stated; only their mean is used
    source: Source
    fault: str = ""  # where its first row without a time or a position stands


def given_scales(options: TraceLayout) -> dict[str, float]:
    scales = {
        "time": 1 / options.frame_rate
        if options.frame_rate
        else units.TIME.get(options.units.time or ""),
        "speed": units.SPEED.get(options.units.speed or ""),
    } | dict.fromkeys("xy", units.LENGTH.get(options.units.position or ""))
    return {key: scale for key, scale in scales.items() if scale}
