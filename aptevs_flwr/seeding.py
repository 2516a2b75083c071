"""Named random streams of one seed.

A draw depends on what it is for (a vehicle, a round), not on the draws before it. So every
scheduler meets the same vehicles, and any process can repeat any draw.
"""

import zlib
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike


def _sequence(seed: int, name: str, *index: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(name.encode()), *index))


def stream(seed: int, name: str, *index: int) -> np.random.Generator:
    return np.random.default_rng(_sequence(seed, name, *index))


@lru_cache(maxsize=64)
def _key(seed: int, name: str) -> np.ndarray:
    return _sequence(seed, name).generate_state(1, np.uint64)


def uniform(seed: int, name: str, *index: ArrayLike) -> np.ndarray:
    """One number in (0, 1) per element of the broadcast indices, by SplitMix64's mixer."""
    z = _key(seed, name)
    for part in index:
        z = z + np.atleast_1d(part).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        z ^= z >> np.uint64(31)
    return ((z >> np.uint64(12)) + 0.5) / 2.0**52
