"""Checks a trace's reading against the file itself."""

from collections.abc import Iterator

import numpy as np

from aptevs_flwr.road.traces.trace import FASTEST_MPS, SPEEDS_AGREE, Trace
from aptevs_flwr.settings.world import TraceLayout
from aptevs_flwr.tables import units

_DAY_S = 86_400
_HOUR_S = 3600
_CRAWL_MPS = 0.1
_FAR_M = 50
# No slip of a clock or a map gives these ratios, as a time step of 0.5 s would give knots'.
_CERTAIN_UNITS = ("kmh", "mph")


def _of_clock(trace: Trace) -> Iterator[str]:
    slack_s = 2 * trace.typical_step_s
    if slack_s > _HOUR_S / 3:
        return
    at_both_ends = (trace.first_s <= slack_s) & (trace.last_s >= trace.duration_s - slack_s)
    wraps = at_both_ends.any() and 0 < _DAY_S - trace.duration_s <= slack_s
    gaps_s = trace.gaps_s(_HOUR_S)
    if (wraps and len(gaps_s)) or (abs(gaps_s - _DAY_S) <= slack_s).any():
        yield "its clock jumps by a day, as at midnight without a date; give each time its date"


def _of_speeds(trace: Trace) -> Iterator[str]:
    stated = trace.stated_mps
    driven = trace.driven_mps
    if trace.source.waypoints or not (stated and driven):
        return
    if 1 / SPEEDS_AGREE < stated / driven < SPEEDS_AGREE:
        return
    if not trace.source.states_speed:
        for unit in _CERTAIN_UNITS:
            if np.isclose(stated * units.SPEED[unit], driven, rtol=0.06):
                trace.notes.append(f"its positions show that its speeds are in {unit}")
                return
    yield (
        f"its speeds, {stated:.3g} m/s on average, disagree with its positions, which give"
        f" {driven:.3g} m/s. Set traffic.units.speed, .position or .time, or traffic.frame_rate"
    )


def contradictions(trace: Trace, options: TraceLayout) -> Iterator[str]:
    source = trace.source
    if source.has_ids and len(trace.names) == trace.fixes:
        others = " or ".join(f"traffic.columns.id={name}" for name in source.other_ids or ["NAME"])
        yield f"every vehicle has one fix; if its ids count rows, set {others}"
    if trace.is_too_fast:
        remedy = "traffic.coordinates=metres, " if trace.projection else ""
        yield (
            f"most steps are faster than {FASTEST_MPS} m/s. Set {remedy}traffic.units.time (d for a"
            " spreadsheet's days), traffic.units.position or traffic.columns.id"
        )
    elif not source.has_ids and (trace.jumps or trace.doubles) and options.columns.id is None:
        yield "it has no ids, yet it jumps from place to place; set traffic.columns.id, or =none"
    if not source.states_time and trace.top_mps() < _CRAWL_MPS and trace.farthest_m() > _FAR_M:
        yield f"no vehicle ever passes {_CRAWL_MPS} m/s; set traffic.units.time=ms, us, ns or s"
    yield from _of_clock(trace)
    yield from _of_speeds(trace)
