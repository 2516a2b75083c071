"""Sums of cosines, compiled, since NumPy works them out one at a time in double precision."""

import math

import numpy as np
from numba import njit

# Of the sine's series, from x¹⁹ down to x. That is exact to rounding within a quarter turn.
_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(10)))


@njit(cache=True, nogil=True)
def summed_waves(
    x: np.ndarray, rows: np.ndarray, turns_per_x: np.ndarray, first_turns: np.ndarray
) -> np.ndarray:
    """At each x, the sum of the waves in its row of the two tables."""
    sums = np.empty(len(x))
    values = np.empty(turns_per_x.shape[1])
    for point in range(len(x)):
        rates = turns_per_x[rows[point]]
        firsts = first_turns[rows[point]]
        for wave in range(len(values)):
            turns = rates[wave] * x[point] + firsts[wave]
            angle = 2 * np.pi * (0.25 - abs(turns - np.rint(turns)))
            square = angle * angle
            sine = 0.0
            for coefficient in _SERIES:
                sine = sine * square + coefficient
            values[wave] = sine * angle
        sums[point] = values.sum()
    return sums
