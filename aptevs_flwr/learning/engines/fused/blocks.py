"""Finds the blocks of a module that the kernels can compute."""

from typing import Any

import torch
from torch import Tensor, nn

from aptevs_flwr.learning.engines.fused.lanes import WIDTH
from aptevs_flwr.learning.engines.fused.passes import ByPatches, ByTiles

_FEW_CHANNELS = 4


class Block(nn.Sequential):
    """The same layers, and so the same weights. They run themselves on maps that fit no kernel."""

    def forward(self, maps: Tensor) -> Tensor:
        convolution, second, *_ = self
        if not (passes := _passes_for(maps, convolution)):
            return super().forward(maps)
        norm = second if isinstance(second, nn.BatchNorm2d) else None
        affine = (norm.weight, norm.bias) if norm else (None, None)
        return passes.apply(norm, maps, convolution.weight, convolution.bias, *affine)


def _passes_for(maps: Tensor, convolution: Any) -> Any:
    if maps.dim() != 4 or maps.dtype != torch.float32 or not maps.numel():
        return None
    _, channels, rows, columns = maps.shape
    if channels != convolution.in_channels or rows % 2 or columns % 2:
        return None
    if channels % WIDTH == 0:
        return ByTiles
    return ByPatches if channels <= _FEW_CHANNELS and not maps.requires_grad else None


def _is(layer: nn.Module, kind: type, **options: Any) -> bool:
    """Whether it is just this class, with these options and no hook that a kernel would skip."""
    hooks = (value for name, value in vars(layer).items() if name.endswith("_hooks"))
    return (
        type(layer) is kind
        and not any(hooks)
        and all(getattr(layer, name) in (value, (value, value)) for name, value in options.items())
    )


def _block_length(layers: list[Any]) -> int:
    """How many layers, from the first, form a block; 0 if they form none."""
    plain = {"stride": 1, "dilation": 1, "groups": 1, "padding_mode": "zeros"}
    if not _is(layers[0], nn.Conv2d, kernel_size=3, **plain) or layers[0].out_channels % WIDTH:
        return 0
    normed = any(
        _is(layer, nn.BatchNorm2d, affine=True, track_running_stats=True) and layer.momentum
        for layer in layers[1:2]
    )
    length = 4 if normed else 3
    halving = {"kernel_size": 2, "stride": 2, "padding": 0, "dilation": 1, "return_indices": False}
    pools = any(_is(layer, nn.MaxPool2d, **halving) for layer in layers[length - 2 : length])
    rectifies = any(_is(layer, nn.ReLU) for layer in layers[length - 2 : length])
    return length if pools and rectifies and layers[0].padding in ((1, 1), "same") else 0


class _Fused(nn.Sequential):
    """A Sequential that runs `steps` when called whole. Its layers keep their names and places."""

    steps: list[nn.Module] | None = None

    def forward(self, maps: Any) -> Any:
        for step in self if self.steps is None else self.steps:
            maps = step(maps)
        return maps


def fuse(module: nn.Module) -> nn.Module:
    """Makes each plain Sequential in the module run its blocks through the kernels, in place."""
    for sequence in [part for part in module.modules() if type(part) is nn.Sequential]:
        layers = list(sequence)
        steps = []
        while layers:
            length = _block_length(layers)
            steps.append(Block(*layers[:length]) if length else layers[0])
            del layers[: length or 1]
        if len(steps) < len(sequence):
            sequence.__class__ = _Fused
            vars(sequence)["steps"] = steps
    return module
