import numpy as np
import pytest

from aptevs_flwr.learning.data.shards import Sharding, label_skew, minibatches_of

LABELS = np.arange(1500) % 10
BY_CLASS = [np.flatnonzero(label == LABELS) for label in range(10)]


def shares(settings, zone=0):
    sharding = Sharding(settings.partition, 10, 8, 0)
    return np.array([sharding.label_counts(v, 2000, zone) for v in range(600)]) / 2000


@pytest.mark.parametrize(
    "overrides",
    [
        "partition.classes=3",
        "partition.classes=1",
        "partition=iid",
        "partition=dirichlet partition.concentration=0.01",
        "partition=dirichlet partition.concentration=100",
    ],
)
def test_shards_have_the_promised_size_and_no_repeats(overrides, settings_of):
    sharding = Sharding(settings_of(overrides).partition, 10, 8, 0)
    shards = [sharding.rows(BY_CLASS, vehicle, 200, 0) for vehicle in range(40)]
    assert {len(set(rows)) for rows in shards} == {len(rows) for rows in shards} == {200}
    assert sharding.rows(BY_CLASS, 7, 200, 0).tolist() == shards[7].tolist() != shards[8].tolist()


def test_classes_come_in_equal_parts(settings_of):
    rows = Sharding(settings_of("partition.classes=3").partition, 10, 8, 0).rows(
        BY_CLASS, 1, 200, 0
    )
    assert sorted(np.unique(LABELS[rows], return_counts=True)[1]) == [66, 67, 67]


def test_skew_equals_its_formulas(settings_of):
    assert label_skew(shares(settings_of())) == pytest.approx(1 / 5 - 1 / 10)
    skew = label_skew(shares(settings_of("partition=dirichlet"))).mean()
    assert skew == pytest.approx((1 - 1 / 10) / (10 * 0.6 + 1), rel=0.06)


def test_labels_can_depend_on_where_a_vehicle_entered(settings_of):
    local = settings_of("partition=iid partition.locality=3")
    assert [shares(local, zone).mean(axis=0).argmax() for zone in (0, 4)] == [0, 5]


def test_epochs_visit_every_sample_and_steps_stop_early(settings_of):
    rng = np.random.default_rng(0)
    epochs = minibatches_of(np.arange(50), settings_of().train, rng)
    assert [len(epochs.order[batch]) for batch in epochs.batches] == [20, 20, 10] * 2
    assert sorted(epochs.order[:50]) == sorted(epochs.order[50:]) == list(range(50))
    assert len(minibatches_of(np.arange(50), settings_of("train.steps=4").train, rng).order) == 70
