"""A round's length, by which its shortfall in accuracy is charged (docs/fairness.md)."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from aptevs_flwr.timeline.events import Event, Train


class _Chain(NamedTuple):
    """Fits of which each began from a model that held the one before."""

    work: float = 0.0  # in fits of the configured steps
    fits: int = 0


def _longest(events: Iterable[Event], work_of: Mapping[int, float]) -> _Chain:
    model = _Chain()
    starts = dict[int, _Chain]()
    for event in events:
        if isinstance(event, Train):
            starts |= {fit.key: model for fit in event.fits}
            continue
        for share in (share for share in event.shares if share.weight):
            start = starts.get(share.key, _Chain())  # or it began in an earlier round
            model = max(model, _Chain(start.work + work_of[share.key], start.fits + 1))
    return model


def in_edge_rounds(
    places: Iterable[list[Event]], work_of: Mapping[int, float], edge_rounds: int
) -> float:
    """The local work in the longest chain of merged fits, stretched to the decided edge rounds.

    `places` holds each edge's events. Work that is lost, idle or never merged is in no chain.
    """
    chain = max((_longest(events, work_of) for events in places), default=_Chain())
    if not chain.fits:
        return float(edge_rounds)
    return chain.work / chain.fits * max(chain.fits, edge_rounds)
