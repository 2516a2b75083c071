"""2×2 max-pooling and ReLU, each fused with the step before. Maps are channels-last."""

from typing import Any

import numpy as np

from aptevs_flwr.learning.engines.fused.lanes import (
    WIDTH,
    full,
    inlined,
    kernel,
    load,
    reordering,
    store,
    where_above,
)


@inlined
def _larger(a: Any, b: Any) -> Any:
    return where_above(b, a, b, a)


@inlined
def _pooled(z: Any) -> Any:
    return _larger(_larger(_larger(z[0], z[1]), _larger(z[2], z[3])), full(0))


@inlined
def _routed(z: Any, error: Any) -> Any:
    """The gradient of `_pooled`: all goes to the first of the largest, if that is positive."""
    upper = _larger(z[0], z[1])
    lower = _larger(z[2], z[3])
    error = where_above(_larger(upper, lower), 0, error, 0)
    below = where_above(lower, upper, error, 0)
    above = error - below
    second = where_above(z[1], z[0], above, 0)
    fourth = where_above(z[3], z[2], below, 0)
    return above - second, second, below - fourth, fourth


@kernel
def patches(padded: np.ndarray) -> np.ndarray:
    """The 3×3 patches of (images, channels, rows, columns), as (taps, windows, 4 pixels)."""
    images, channels, rows, columns = padded.shape
    out = np.empty((9 * channels, images, rows // 2 - 1, columns // 2 - 1, 4), np.float32)
    for tap, n, y in np.ndindex(out.shape[:3]):
        c = tap // 9
        top = 2 * y + tap // 3 % 3
        left = tap % 3
        for x in range(out.shape[3]):
            for pixel in range(4):
                out[tap, n, y, x, pixel] = padded[n, c, top + pixel // 2, left + 2 * x + pixel % 2]
    return out.reshape(len(out), -1, 4)


@reordering
def centre_patches(taps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Subtracts each tap's mean in place. Returns the means, and the taps' covariance."""
    rows = taps.reshape(len(taps), -1)
    mean = np.empty(len(rows), np.float32)
    covariance = np.empty((len(rows), len(rows)), np.float32)
    count = rows.shape[1]
    for j in range(len(rows)):
        total = 0.0
        for i in range(count):
            total += rows[j, i]
        mean[j] = centre = np.float32(total / count)
        for i in range(count):
            rows[j, i] -= centre
        for k in range(j + 1):
            products = np.float32(0)
            for i in range(count):
                products += rows[j, i] * rows[k, i]
            covariance[j, k] = covariance[k, j] = products / count
    return mean, covariance


@inlined
def _filtered(taps: np.ndarray, filters: np.ndarray, shift: np.ndarray, i: int, c: int) -> Any:
    z0 = z1 = z2 = z3 = load(shift, (c,))
    for k in range(len(taps)):
        weight = load(filters, (k, c))
        z0 = z0 + taps[k, i, 0] * weight
        z1 = z1 + taps[k, i, 1] * weight
        z2 = z2 + taps[k, i, 2] * weight
        z3 = z3 + taps[k, i, 3] * weight
    return z0, z1, z2, z3


@kernel
def filter_and_pool(taps: np.ndarray, filters: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """For few input channels, so that the large unpooled maps are never written."""
    out = np.empty((taps.shape[1], len(shift)), np.float32)
    for i in range(len(out)):
        for c in range(0, len(shift), WIDTH):
            store(out, (i, c), _pooled(_filtered(taps, filters, shift, i, c)))
    return out


@kernel
def filter_gradients(
    taps: np.ndarray, filters: np.ndarray, shift: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of `filter_and_pool`'s filters and shift."""
    of_filters = np.zeros_like(filters)
    of_shift = np.zeros_like(shift)
    for i in range(len(errors)):
        for c in range(0, len(shift), WIDTH):
            e = _routed(_filtered(taps, filters, shift, i, c), load(errors, (i, c)))
            store(of_shift, (c,), load(of_shift, (c,)) + (e[0] + e[1] + e[2] + e[3]))
            for k in range(len(taps)):
                total = load(of_filters, (k, c))
                for pixel in range(4):
                    total = total + taps[k, i, pixel] * e[pixel]
                store(of_filters, (k, c), total)
    return of_filters, of_shift


@kernel
def moments(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and variance. Sums start at the first pixel, which keeps them small."""
    pixels = maps.reshape(len(maps), -1, maps.shape[3])
    sums = np.empty((2, len(maps), maps.shape[3]), np.float32)
    for n in range(len(maps)):
        for c in range(0, maps.shape[3], WIDTH):
            origin = load(pixels, (0, 0, c))
            total = full(0)
            squares = full(0)
            for i in range(pixels.shape[1]):
                value = load(pixels, (n, i, c)) - origin
                total = total + value
                squares = squares + value * value
            store(sums, (0, n, c), total), store(sums, (1, n, c), squares)
    mean, square = sums.astype(np.float64).sum(axis=1) / (len(maps) * pixels.shape[1])
    variance = np.maximum(square - mean**2, 0)
    return (pixels[0, 0] + mean).astype(np.float32), variance.astype(np.float32)


@inlined
def _window(maps: np.ndarray, centre: np.ndarray, n: int, y: int, x: int, c: int) -> Any:
    mean = load(centre, (c,))
    y = 2 * y
    x = 2 * x
    upper = load(maps, (n, y, x, c)) - mean, load(maps, (n, y, x + 1, c)) - mean
    return upper + (load(maps, (n, y + 1, x, c)) - mean, load(maps, (n, y + 1, x + 1, c)) - mean)


@inlined
def _scaled(w: Any, affine: np.ndarray, c: int) -> Any:
    scale = load(affine, (0, c))
    shift = load(affine, (1, c))
    return w[0] * scale + shift, w[1] * scale + shift, w[2] * scale + shift, w[3] * scale + shift


@kernel
def scale_and_pool(maps: np.ndarray, centre: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """Pools (maps - centre) · affine[0] + affine[1]."""
    images, rows, columns, channels = maps.shape
    out = np.empty((images, rows // 2, columns // 2, channels), np.float32)
    for n, y, x in np.ndindex(out.shape[:3]):
        for c in range(0, channels, WIDTH):
            store(out, (n, y, x, c), _pooled(_scaled(_window(maps, centre, n, y, x, c), affine, c)))
    return out


@kernel
def affine_gradient(
    maps: np.ndarray, centre: np.ndarray, affine: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    total = np.zeros_like(affine)
    for n, y, x in np.ndindex(errors.shape[:3]):
        for c in range(0, len(centre), WIDTH):
            w = _window(maps, centre, n, y, x, c)
            e = _routed(_scaled(w, affine, c), load(errors, (n, y, x, c)))
            product = e[0] * w[0] + e[1] * w[1] + e[2] * w[2] + e[3] * w[3]
            store(total, (0, c), load(total, (0, c)) + product)
            store(total, (1, c), load(total, (1, c)) + (e[0] + e[1] + e[2] + e[3]))
    return total


@kernel
def maps_gradient(
    maps: np.ndarray, centre: np.ndarray, affine: np.ndarray, errors: np.ndarray, pull: np.ndarray
) -> np.ndarray:
    """Through a batch's statistics, every pixel also gets (maps - centre) · pull[0] + pull[1]."""
    out = np.empty_like(maps)
    for n, y, x in np.ndindex(errors.shape[:3]):
        for c in range(0, len(centre), WIDTH):
            w = _window(maps, centre, n, y, x, c)
            scale = load(affine, (0, c))
            e = _routed(_scaled(w, affine, c), scale * load(errors, (n, y, x, c)))
            pulled = _scaled(w, pull, c)
            for pixel in range(4):
                store(out, (n, 2 * y + pixel // 2, 2 * x + pixel % 2, c), e[pixel] + pulled[pixel])
    return out
