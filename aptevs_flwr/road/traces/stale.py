"""Feeds that are logged more often than they get a fix, and repeat the last one meanwhile."""

import numpy as np

_HARDEST_MPS2 = 10  # at which a car can speed up or brake
_SHORTEST_HOP_M = 2  # less may be a standing receiver's noise, or rounding
_FEWEST_HOPS = 3


def stale_fixes(time_s: np.ndarray, points_m: np.ndarray) -> tuple[np.ndarray, float]:
    """The rows of one vehicle that repeat an old fix, and the seconds between its real fixes.

    Such a feed shows hops: one step between two standstills, longer than a car could make it.
    """
    step_m = abs(np.diff(points_m))
    stands = np.concatenate([[True], step_m == 0, [True]])
    reach_m = np.maximum(_HARDEST_MPS2 * np.diff(time_s) ** 2 / 4, _SHORTEST_HOP_M)
    is_hop = stands[:-2] & stands[2:] & (step_m > reach_m)
    if is_hop.sum() < _FEWEST_HOPS or 2 * step_m[is_hop].sum() < step_m.sum():
        return np.zeros(0, int), 0.0
    fresh_s = time_s[1:][step_m > 0]
    held_s = float(np.median(np.diff(fresh_s)))
    repeats = np.flatnonzero(step_m == 0) + 1
    next_s = np.append(fresh_s, time_s[-1])[np.searchsorted(fresh_s, time_s[repeats])]
    # A fix that stays for longer is a real stop, which lasts until one interval before the next.
    return repeats[next_s - time_s[repeats] < held_s - 1e-6], held_s
