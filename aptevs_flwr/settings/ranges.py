"""Several values for one key: those of a sweep's grid, or the range of a search."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Choices:
    """Listed values, as in `sync,deadline`."""

    values: tuple[Any, ...]


@dataclass(frozen=True, kw_only=True)
class Interval:
    """The numbers from `low` to `high`, both included."""

    low: float
    high: float
    is_log: bool = False
    is_whole: bool = False

    @property
    def values(self) -> Sequence[int]:
        """The whole numbers in it. Only a search can take an interval of others."""
        return range(int(self.low), int(self.high) + 1)

    def rounded(self, value: float) -> float:
        """To a whole number, or to three digits."""
        return round(value) if self.is_whole else float(f"{value:.3g}")


Range = Choices | Interval
