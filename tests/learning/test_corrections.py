import numpy as np
import pytest
import torch

from aptevs_flwr.federation.builtin import data
from aptevs_flwr.learning.models import networks

EVERYONE = (
    "traffic=ring traffic.vehicles=3 road.edges=1 scheduler=fixed scheduler.m=1 scheduler.n=3"
    " timing=flat partition.disjoint=true partition=classes partition.classes=4"
    " train.batch_size=2000 train.epochs=3 train.lr=0.1 train.lr_decay=1"
)


def test_scaffold_equals_its_algorithm_written_out_and_uploads_twice_as_much(run, settings_of):
    result, settings = run(f"{EVERYONE} correction=scaffold"), settings_of(EVERYONE)
    train = data.load(settings, "train")
    shards = data.shards_of(settings, train).shards
    module, shares = (
        networks.build(settings.model, "fmnist", train.shape, 10, 0),
        np.array(list(map(len, shards))) / 2000,
    )
    flat = torch.nn.utils.parameters_to_vector
    x = flat(module.parameters()).detach()
    c, own = torch.zeros_like(x), [torch.zeros_like(x)] * 3
    for _ in range(4):
        ends = []
        for i, rows in enumerate(shards):
            y = x.clone()
            for _ in range(3):
                torch.nn.utils.vector_to_parameters(y, module.parameters())
                scores = module(torch.tensor(train.inputs(rows)))
                loss = torch.nn.functional.cross_entropy(scores, torch.tensor(train.labels[rows]))
                y = y - 0.1 * (flat(torch.autograd.grad(loss, module.parameters())) - own[i] + c)
            own[i] = own[i] - c + (x - y) / (3 * 0.1)
            ends.append(y)
        x, c = (
            sum(share * part for share, part in zip(shares, parts, strict=True))
            for parts in (ends, own)
        )
    ours = flat(torch.load(result.path / "model.pt").values())
    torch.testing.assert_close(ours, x, atol=5e-5, rtol=0)
    plain = run(EVERYONE)
    assert (ours - flat(torch.load(plain.path / "model.pt").values())).abs().max() > 0.002
    assert result.uploads.bits[0] == pytest.approx(2 * plain.uploads.bits[0])
