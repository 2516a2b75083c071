"""How the range of a search widens when the best value so far lies at its end."""

import math
from collections.abc import Iterator
from dataclasses import replace

from aptevs_flwr.settings.ranges import Interval
from aptevs_flwr.support.errors import InputError

_END = 0.1  # the share of a range that counts as its end
_GROWTHS = (0.5, 0.25, 0.125)  # of its width, tried in turn until the setting takes the new end


def holding(interval: Interval, value: float) -> Interval:
    """The narrowest interval that holds both."""
    if interval.is_log and value <= 0:
        raise InputError(f"a logarithmic range cannot start from {value}")
    return replace(interval, low=min(interval.low, value), high=max(interval.high, value))


def _place(interval: Interval, value: float) -> float:
    scale = math.log if interval.is_log else float
    return (scale(value) - scale(interval.low)) / (scale(interval.high) - scale(interval.low))


def _value_at(interval: Interval, place: float) -> float:
    low = interval.low
    high = interval.high
    if interval.is_log:
        return low * (high / low) ** place
    value = low + place * (high - low)
    if low < 0:
        return value
    is_share = high <= 1 and not interval.is_whole
    return max(min(value, 1) if is_share else value, 0)


def beyond(interval: Interval, value: float) -> Iterator[tuple[float, float]]:
    """If the value lies at an end: new ends there, each with a value to try on the way."""
    if _END <= (place := _place(interval, value)) <= 1 - _END:
        return
    side, old = (1, interval.high) if place > 0.5 else (-1, interval.low)
    for growth in _GROWTHS:
        new = _value_at(interval, (side + 1) / 2 + side * growth)
        between = math.sqrt(old * new) if interval.is_log else (old + new) / 2
        if interval.is_whole:
            new, between = (old + side * max(abs(each - old), 1) for each in (new, between))
        if interval.rounded(new) != old:
            yield interval.rounded(new), interval.rounded(between)
