import copy

import pytest
import torch
from torch import nn

from aptevs_flwr.learning.engines.fused.blocks import Block, fuse
from aptevs_flwr.learning.models.networks import paper_cnn

TOLERANCE = 1e-4  # of a tensor's largest entry, as docs/speed.md states


def block(inputs, outputs, *between, **options):
    convolution = nn.Conv2d(inputs, outputs, 3, **{"padding": 1} | options)
    return [convolution, *between, nn.ReLU(), nn.MaxPool2d(2)]


def blocks_in(module):
    steps = [step for part in module.modules() for step in getattr(part, "steps", [])]
    return sum(isinstance(step, Block) for step in steps)


def results(module, images):
    scores = module(images)
    weights = torch.linspace(-1, 2, scores.numel()).view(scores.shape).to(scores.dtype)
    loss = (scores * weights).sum()
    gradients = torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True)
    return [scores, torch.cat([part.flatten() for part in gradients]), *module.buffers()]


MODELS = {
    "fmnist": (lambda: paper_cnn((1, 12, 12), 10, "fmnist"), (5, 1, 12, 12), 2),
    "mnist": (lambda: paper_cnn((1, 28, 12), 10, "mnist"), (3, 1, 28, 12), 2),
    "cifar10": (lambda: paper_cnn((3, 16, 16), 10, "cifar10"), (3, 3, 16, 16), 3),
    "nested, without biases, and then on odd maps": (
        lambda: nn.Sequential(
            nn.Sequential(*block(2, 16, nn.BatchNorm2d(16), bias=False)),
            nn.Sequential(*block(16, 48, bias=False, padding="same"), *block(48, 16)),
        ),
        (1, 2, 20, 12),
        3,
    ),
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_scores_gradients_and_statistics_equal_autograds_in_double_precision(name, training):
    build, shape, count = MODELS[name]
    torch.manual_seed(0)
    module, images = build().train(training), torch.randn(shape) + 3
    for part in module.modules():
        if isinstance(part, nn.BatchNorm2d):
            (
                nn.init.normal_(part.weight),
                nn.init.normal_(part.bias),
                nn.init.uniform_(part.running_mean),
            )
    truth, names = copy.deepcopy(module).double(), list(module.state_dict())
    fused = copy.deepcopy(fuse(module))
    assert blocks_in(fused) == count and list(fused.state_dict()) == names
    for ours, theirs in zip(results(fused, images), results(truth, images.double()), strict=True):
        assert (ours - theirs).abs().max() <= TOLERANCE * theirs.abs().max()


def hooked():
    layers = block(1, 16)
    layers[1].register_forward_hook(lambda *_: None)
    return layers


@pytest.mark.parametrize(
    "layers",
    [
        block(1, 8),
        block(1, 16, stride=2),
        block(1, 16, padding=0),
        block(1, 16, padding_mode="reflect"),
        block(1, 16, nn.Dropout()),
        block(1, 16, nn.BatchNorm2d(16, momentum=None)),
        block(1, 16)[:2],
        hooked(),
    ],
)
def test_other_layers_are_left_alone(layers):
    assert blocks_in(fuse(nn.Sequential(*layers))) == 0
