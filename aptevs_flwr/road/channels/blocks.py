"""Bandwidth in whole resource blocks."""

import numpy as np

_ROUNDING = 1e-6


def blocks_in(bandwidth_hz: np.ndarray, block_hz: float) -> np.ndarray:
    return np.floor(bandwidth_hz / block_hz + _ROUNDING).astype(int)


def in_whole_blocks(bandwidth_hz: np.ndarray, edge: np.ndarray, block_hz: float) -> np.ndarray:
    """Each vehicle gets a block, and the rest of its edge's sum follows what was asked for."""
    beyond_first = np.maximum(bandwidth_hz / block_hz - 1, 0)
    spare = (blocks_in(np.bincount(edge, bandwidth_hz), block_hz) - np.bincount(edge)).clip(0)
    shares = beyond_first * (spare / np.bincount(edge, beyond_first).clip(_ROUNDING))[edge]
    order = np.argsort(edge, kind="stable")
    blocks = np.ones(len(edge))
    blocks[order] += np.diff(np.floor(shares[order].cumsum() + 0.5), prepend=0)
    return blocks * block_hz
