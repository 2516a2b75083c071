"""A padded 3×3 convolution by Winograd's F(4×4, 3×3), after Lavin and Gray (2016).

A 4×4 tile of outputs is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A for a filter g and a 6×6 tile of inputs d: 36
multiplications where the definition has 144. Maps are (images, rows, columns, channels). Tiles
are taken a group at a time, so that their transforms stay in the cache.
"""

from typing import Any

import numpy as np

from aptevs_flwr.learning.engines.fused.lanes import WIDTH, full, inlined, kernel, load, store

_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_TO_POINTS = np.kron(_G, _G).astype(np.float32)[None]  # from 9 taps to 36 points
_TO_TAPS = np.pad(_TO_POINTS, ((0, 0), (0, 0), (0, 3))).transpose(0, 2, 1).copy()  # in 12 rows
_GROUP = 16


@inlined
def _b_transposed(d: Any) -> Any:
    p = d[4] - 4 * d[2]
    q = d[3] - 4 * d[1]
    r = d[4] - d[2]
    s = 2 * (d[3] - d[1])
    return 4 * d[0] - 5 * d[2] + d[4], p + q, p - q, r + s, r - s, 4 * d[1] - 5 * d[3] + d[5]


@inlined
def _b(v: Any) -> Any:
    p = v[1] + v[2]
    q = v[1] - v[2]
    r = v[3] + v[4]
    s = v[3] - v[4]
    second = 4 * (v[5] - q) - 2 * s
    third = -5 * v[0] - 4 * p - r
    return 4 * v[0], second, third, q + 2 * s - 5 * v[5], v[0] + p + r, v[5]


@inlined
def _a_transposed(m: Any) -> Any:
    p = m[1] + m[2]
    q = m[1] - m[2]
    r = m[3] + m[4]
    s = m[3] - m[4]
    return m[0] + p + r, q + 2 * s, p + 4 * r, q + 8 * s + m[5]


@inlined
def _a(y: Any) -> Any:
    p = y[0] + y[2]
    q = y[1] + y[3]
    r = y[0] + 4 * y[2]
    s = 2 * y[1] + 8 * y[3]
    return y[0], p + q, p - q, r + s, r - s, y[3]


@kernel
def _multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray, keep: bool) -> None:
    """out = a @ b at each of the 36 points, or out += with `keep`; four rows at a time."""
    for p in range(len(a)):
        for i in range(0, a.shape[1], 4):
            for j in range(0, b.shape[2], WIDTH):
                s0 = s1 = s2 = s3 = full(0)
                for k in range(a.shape[2]):
                    row = load(b, (p, k, j))
                    s0 = s0 + a[p, i, k] * row
                    s1 = s1 + a[p, i + 1, k] * row
                    s2 = s2 + a[p, i + 2, k] * row
                    s3 = s3 + a[p, i + 3, k] * row
                if keep:
                    s0 = s0 + load(out, (p, i, j))
                    s1 = s1 + load(out, (p, i + 1, j))
                    s2 = s2 + load(out, (p, i + 2, j))
                    s3 = s3 + load(out, (p, i + 3, j))
                store(out, (p, i, j), s0), store(out, (p, i + 1, j), s1)
                store(out, (p, i + 2, j), s2), store(out, (p, i + 3, j), s3)


@kernel
def _by_point(points: np.ndarray) -> np.ndarray:
    """They are stored tile by tile, or a tile's points would all fall into one set of the cache."""
    return points.transpose(1, 0, 2)


@kernel
def _corners(maps: np.ndarray) -> np.ndarray:
    """Rows of image, top and left, one for each tile of outputs."""
    images, rows, columns, _ = maps.shape
    tops = range(0, rows, 4)
    lefts = range(0, columns, 4)
    return np.array([(n, y, x) for n in range(images) for y in tops for x in lefts])


@inlined
def _inside(maps: np.ndarray, y: int, x: int) -> bool:
    return 0 <= y < maps.shape[1] and 0 <= x < maps.shape[2]


@inlined
def _pixel(maps: np.ndarray, n: int, y: int, x: int, c: int) -> Any:
    return load(maps, (n, y, x, c)) if _inside(maps, y, x) else full(0)


@inlined
def _four(maps: np.ndarray, n: int, y: int, x: int, c: int) -> Any:
    return (
        _pixel(maps, n, y, x, c),
        _pixel(maps, n, y, x + 1, c),
        _pixel(maps, n, y, x + 2, c),
        _pixel(maps, n, y, x + 3, c),
    )


@inlined
def _six(points: np.ndarray, first: int, step: int, t: int, c: int) -> Any:
    return (
        load(points, (t, first, c)),
        load(points, (t, first + step, c)),
        load(points, (t, first + 2 * step, c)),
        load(points, (t, first + 3 * step, c)),
        load(points, (t, first + 4 * step, c)),
        load(points, (t, first + 5 * step, c)),
    )


@inlined
def _put(points: np.ndarray, first: int, step: int, t: int, c: int, values: Any) -> None:
    for k in range(len(values)):
        store(points, (t, first + k * step, c), values[k])


@kernel
def _spread_inputs(maps: np.ndarray, corners: np.ndarray, points: np.ndarray) -> None:
    """Bᵀ d B."""
    half = np.empty((1, 36, WIDTH), np.float32)
    for t, (n, top, left) in enumerate(corners):
        for c in range(0, maps.shape[3], WIDTH):
            for i in range(6):
                y = top + i - 1
                before = _pixel(maps, n, y, left - 1, c)
                after = _pixel(maps, n, y, left + 4, c)
                row = (before,) + _four(maps, n, y, left, c) + (after,)
                _put(half, 6 * i, 1, 0, 0, _b_transposed(row))
            for j in range(6):
                _put(points, j, 6, t, c, _b_transposed(_six(half, j, 6, 0, 0)))


@kernel
def _gather_inputs(points: np.ndarray, corners: np.ndarray, maps: np.ndarray) -> None:
    """The transpose of `_spread_inputs`, added to `maps`, since tiles of inputs overlap."""
    half = np.empty((1, 36, WIDTH), np.float32)
    for t, (n, top, left) in enumerate(corners):
        for c in range(0, maps.shape[3], WIDTH):
            for j in range(6):
                _put(half, j, 6, 0, 0, _b(_six(points, j, 6, t, c)))
            for i in range(6):
                row = _b(_six(half, 6 * i, 1, 0, 0))
                for j in range(6):
                    if _inside(maps, top + i - 1, left + j - 1):
                        place = (n, top + i - 1, left + j - 1, c)
                        store(maps, place, load(maps, place) + row[j])


@kernel
def _gather_outputs(points: np.ndarray, corners: np.ndarray, maps: np.ndarray) -> None:
    """Aᵀ m A."""
    half = np.empty((1, 24, WIDTH), np.float32)
    for t, (n, top, left) in enumerate(corners):
        for c in range(0, maps.shape[3], WIDTH):
            for j in range(6):
                _put(half, j, 6, 0, 0, _a_transposed(_six(points, j, 6, t, c)))
            for i in range(4):
                row = _a_transposed(_six(half, 6 * i, 1, 0, 0))
                for j in range(4):
                    if _inside(maps, top + i, left + j):
                        store(maps, (n, top + i, left + j, c), row[j])


@kernel
def _spread_outputs(maps: np.ndarray, corners: np.ndarray, points: np.ndarray) -> None:
    """The transpose of `_gather_outputs`."""
    half = np.empty((1, 24, WIDTH), np.float32)
    for t, (n, top, left) in enumerate(corners):
        for c in range(0, maps.shape[3], WIDTH):
            for i in range(4):
                _put(half, 6 * i, 1, 0, 0, _a(_four(maps, n, top + i, left, c)))
            for j in range(6):
                upper = load(half, (0, j, 0)), load(half, (0, j + 6, 0))
                lower = load(half, (0, j + 12, 0)), load(half, (0, j + 18, 0))
                _put(points, j, 6, t, c, _a(upper + lower))


@kernel
def _transformed(matrix: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Takes every filter from taps to points, as G g Gᵀ, or back by the transpose."""
    out = np.empty(matrix.shape[1:2] + filters.shape[-2:], np.float32)
    flat = filters.reshape(1, matrix.shape[2], -1)
    _multiply(matrix, flat, out.reshape(1, len(out), -1), False)
    return out


@kernel
def convolve(maps: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """`taps` is (3, 3, input channels, output channels)."""
    filters = _transformed(_TO_POINTS, taps)
    corners = _corners(maps)
    out = np.empty(maps.shape[:3] + filters.shape[2:], np.float32)
    inputs = np.zeros((_GROUP, 36, filters.shape[1]), np.float32)
    outputs = np.empty((_GROUP, 36, filters.shape[2]), np.float32)
    for first in range(0, len(corners), _GROUP):
        group = corners[first : first + _GROUP]
        _spread_inputs(maps, group, inputs)
        _multiply(_by_point(inputs), filters, _by_point(outputs), False)
        _gather_outputs(outputs, group, out)
    return out


@kernel
def gradients(
    maps: np.ndarray, turned_taps: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of `convolve`'s two arguments. `turned_taps` has the channels' axes swapped."""
    turned = _transformed(_TO_POINTS, turned_taps)
    corners = _corners(maps)
    (_, out_channels, channels) = turned.shape
    of_maps = np.zeros_like(maps)
    of_filters = np.zeros((36, channels, out_channels), np.float32)
    inputs = np.zeros((_GROUP, 36, channels), np.float32)
    outputs = np.zeros((_GROUP, 36, out_channels), np.float32)
    for first in range(0, len(corners), _GROUP):
        group = corners[first : first + _GROUP]
        _spread_inputs(maps, group, inputs)
        _spread_outputs(errors, group, outputs)
        _multiply(inputs[: len(group)].transpose(1, 2, 0), _by_point(outputs), of_filters, True)
        _multiply(_by_point(outputs), turned, _by_point(inputs), False)
        _gather_inputs(inputs, group, of_maps)
    return of_maps, _transformed(_TO_TAPS, of_filters)[:9].reshape(3, 3, channels, out_channels)
