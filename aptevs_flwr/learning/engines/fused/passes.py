"""A block's forward and backward pass, each as one step of autograd.

After the convolution, a block computes (filtered - centre) · scale + shift in each channel. These
small arrays are handled in NumPy, since recording each operation would cost more than the kernels.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from aptevs_flwr.learning.engines.fused import pooling, winograd


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()


def _tensors(*arrays: np.ndarray | None) -> tuple[Tensor | None, ...]:
    return tuple(None if array is None else torch.from_numpy(array) for array in arrays)


class _Normaliser:
    """What a convolution's bias and its BatchNorm, if it has them, do in one pass."""

    def __init__(self, bias: Tensor | None, norm: Any, channels: int) -> None:
        self.norm = norm
        self.has_bias = bias is not None
        self.by_batch = norm and norm.training
        self.shift = zeros = np.zeros(channels, np.float32)
        self.bias = zeros if bias is None else _array(bias)
        self.centre = -self.bias
        self.scale = zeros + 1
        if norm and not self.by_batch:
            self._standardise(_array(norm.running_mean) - self.bias, _array(norm.running_var))

    def _standardise(self, mean: np.ndarray, variance: np.ndarray) -> None:
        self.centre = mean
        self.precision = 1 / np.sqrt(variance + self.norm.eps)
        self.scale = _array(self.norm.weight) * self.precision
        self.shift = _array(self.norm.bias)

    def take_batch(self, mean: np.ndarray, variance: np.ndarray, count: int) -> None:
        norm = self.norm
        means = _array(norm.running_mean)
        variances = _array(norm.running_var)
        means += norm.momentum * (mean + self.bias - means)
        variances += norm.momentum * (variance * (count / (count - 1)) - variances)
        norm.num_batches_tracked.add_(1)
        self._standardise(mean, variance)

    def gradients(self, of_scale: np.ndarray, of_shift: np.ndarray) -> tuple[Any, ...]:
        """Of the bias, and of BatchNorm's weight and bias. A batch's mean cancels the first."""
        of_bias = np.zeros_like(of_shift) if self.by_batch else self.scale * of_shift
        of_norm = (of_scale * self.precision, of_shift) if self.norm else (None, None)
        return of_bias if self.has_bias else None, *of_norm


class ByPatches(torch.autograd.Function):
    """For images with few channels. A batch's statistics follow from those of its patches."""

    @staticmethod
    def forward(context: Any, norm: Any, maps: Tensor, weight: Tensor, bias: Any, *_: Any) -> Any:
        images, channels, rows, columns = maps.shape
        padded = np.zeros((images, channels, rows + 2, columns + 2), np.float32)
        padded[:, :, 1:-1, 1:-1] = _array(maps)
        taps = pooling.patches(padded)
        filters = _array(weight).reshape(len(weight), -1).T.copy()
        normaliser = _Normaliser(bias, norm, len(weight))
        if normaliser.by_batch:
            mean, covariance = pooling.centre_patches(taps)
            # Unlike `@`, einsum starts no threads, which would change the order of its sums.
            context.spread = np.einsum("jk,kc->jc", covariance, filters)
            variance = (context.spread * filters).sum(axis=0).clip(0)
            normaliser.take_batch(np.einsum("k,kc->c", mean, filters), variance, taps[0].size)
        centre = np.zeros_like(normaliser.centre) if normaliser.by_batch else normaliser.centre
        arrays = taps, filters * normaliser.scale, normaliser.shift - centre * normaliser.scale
        context.kept = arrays, filters, centre, normaliser
        pooled = pooling.filter_and_pool(*arrays).reshape(images, rows // 2, columns // 2, -1)
        return torch.from_numpy(pooled.transpose(0, 3, 1, 2))

    @staticmethod
    @once_differentiable
    def backward(context: Any, errors: Tensor) -> Any:
        arrays, filters, centre, normaliser = context.kept
        by_window = _channels_last(errors).reshape(-1, len(centre))
        of_filters, of_shift = pooling.filter_gradients(*arrays, by_window)
        of_scale = (of_filters * filters).sum(axis=0) - of_shift * centre
        if normaliser.by_batch:
            of_filters -= context.spread * (of_scale * normaliser.precision**2)
        of_weight = (of_filters * normaliser.scale).T.reshape(len(centre), -1, 3, 3)
        return _tensors(None, None, of_weight, *normaliser.gradients(of_scale, of_shift))


class ByTiles(torch.autograd.Function):
    """For maps whose channels fill the lanes."""

    @staticmethod
    def forward(context: Any, norm: Any, maps: Tensor, weight: Tensor, bias: Any, *_: Any) -> Any:
        inputs = _channels_last(maps)
        taps = _array(weight)
        filtered = winograd.convolve(inputs, taps.transpose(2, 3, 1, 0).copy())
        normaliser = _Normaliser(bias, norm, len(weight))
        if normaliser.by_batch:
            mean, variance = pooling.moments(filtered)
            normaliser.take_batch(mean, variance, filtered.size // len(weight))
        arrays = filtered, normaliser.centre, np.array([normaliser.scale, normaliser.shift])
        context.kept = arrays, inputs, taps, normaliser
        return torch.from_numpy(pooling.scale_and_pool(*arrays).transpose(0, 3, 1, 2))

    @staticmethod
    @once_differentiable
    def backward(context: Any, errors: Tensor) -> Any:
        arrays, inputs, taps, normaliser = context.kept
        arrays += (_channels_last(errors),)
        of_affine = pooling.affine_gradient(*arrays)
        pull = np.zeros_like(of_affine)
        if normaliser.by_batch:
            pull = -of_affine * normaliser.scale / (arrays[0].size // len(taps))
            pull[0] *= normaliser.precision**2
        of_filtered = pooling.maps_gradient(*arrays, pull)
        turned = taps.transpose(2, 3, 0, 1)
        of_maps, of_taps = winograd.gradients(inputs, turned.copy(), of_filtered)
        of_both = of_maps.transpose(0, 3, 1, 2), of_taps.transpose(3, 2, 0, 1)
        return _tensors(None, *of_both, *normaliser.gradients(*of_affine))


def _channels_last(maps: Tensor) -> np.ndarray:
    return np.ascontiguousarray(_array(maps).transpose(0, 2, 3, 1))
