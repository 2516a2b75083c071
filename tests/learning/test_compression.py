import numpy as np
import pytest

from aptevs_flwr import Role, VehicleFit
from aptevs_flwr.learning.models.layout import Entry, Layout
from aptevs_flwr.learning.transforms.chain import Chain, MessageSize
from aptevs_flwr.learning.transforms.compression import Qsgd, TopK


def laid_out(trained, **others):
    arrays = {"trained": trained} | others
    return Layout(tuple(Entry.of(role, array, Role(role)) for role, array in arrays.items()))


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_qsgd_is_unbiased_and_uses_no_more_levels_than_its_bits_hold(bits):
    rng = np.random.default_rng(0)
    change = rng.normal(size=700).astype("f4")
    decoded = np.array([Qsgd().transmit(change, bits, rng) for _ in range(2000)])
    assert len(np.unique(decoded[:, :512])) <= 2**bits
    step = abs(change).max() / (2 ** (bits - 1) - 1)
    assert abs(decoded - change).max() <= step * 1.001
    assert abs(decoded.mean(axis=0) - change).max() < 5 * step / 2 / 2000**0.5


def test_sizes_count_the_scales_the_buffers_and_each_numbers_own_width(settings_of):
    def sizes(dtype):
        layout = laid_out(np.zeros(1000, dtype), buffer=np.zeros(1000, "f4"))
        size = MessageSize(Chain(settings_of()), layout, layout.bits(*Role))
        return size(np.array([32, 4])).tolist()

    assert sizes("f4") == [64000, 32000 + 4 * 1000 + 2 * 32]
    assert sizes("f8") == pytest.approx([96000, 32000 + 4 * 1000 + 2 * 32])


def test_top_k_by_hand():
    codec, change = TopK(0.25, 32, False), np.array([1, -9, 2, 0, 3, 8, -1, 2], "f4")
    assert codec.transmit(change, 32, None).tolist() == [0, -9, 0, 0, 0, 8, 0, 0]
    assert codec.size_bits(8, np.array([32, 4])).tolist() == [2 * (32 + 3), 2 * (4 + 3) + 32]


def test_error_feedback_sends_everything_in_the_end():
    rng, start, state = np.random.default_rng(0), np.zeros(50, "f4"), None
    changes, arrived = rng.normal(size=(9, 50)).astype("f4"), np.zeros(50)
    for change in [*changes, *np.zeros((10, 50), "f4")]:
        work = {"vehicle": 0, "round": 1, "config": {}, "steps": 1, "participation": 1}
        arrays = {"layout": laid_out(start), "start": [start], "weights": [change]}
        fit = VehicleFit(**work, **arrays, bits_per_value=32, state=state)
        TopK(0.1, 32, True).after_fit(fit)
        (model,), state = fit.weights, fit.state
        assert np.count_nonzero(model) <= 5
        arrived += model
    np.testing.assert_allclose(arrived, changes.sum(axis=0), atol=1e-5)


def test_error_feedback_helps_a_run_and_costs_no_bits(run):
    given = (
        "traffic=ring traffic.vehicles=9 scheduler=fpevs compression=topk compression.share=0.01"
    )
    kept, lost = (run(f"{given} compression.error_feedback={on}") for on in ("true", "false"))
    assert kept.rounds.test_loss[3] < lost.rounds.test_loss[3]
    assert set(kept.uploads.bits) == set(lost.uploads.bits) == {4221 * (32 + 19)}
