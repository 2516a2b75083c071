import tracemalloc
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from flwr.server.strategy.aggregate import aggregate
from support import OWN_CODE

from aptevs_flwr.federation import edge as edges
from aptevs_flwr.federation.aggregation import weighted_mean
from aptevs_flwr.federation.cloud import CloudServer, CloudStrategy
from aptevs_flwr.federation.edge import EdgeClient
from aptevs_flwr.federation.experiment import Experiment
from aptevs_flwr.federation.messages import EdgeReply
from aptevs_flwr.federation.roles import in_process
from aptevs_flwr.federation.vehicle import VehicleClient
from aptevs_flwr.learning.models import networks

FIXED = "scheduler=fixed scheduler.m=3 scheduler.n=3 fleet.samples_spread=0.5"


def one_round(
    settings, on_host=lambda instruction, reply: None, on_edge=lambda instruction, reply: None
):
    """A tap sees each reply, and may return another. Returns the uploads and the notes too."""

    def tapped(client, step, tap):
        answer = getattr(client, step)
        setattr(
            client,
            step,
            lambda instruction: tap(instruction, reply := answer(instruction)) or reply,
        )
        return in_process(client)

    experiment, heard = Experiment(settings), mock.Mock()
    edge = EdgeClient(tapped(VehicleClient(), "train", on_host))
    CloudServer(CloudStrategy(experiment, heard), tapped(edge, "play", on_edge), 1).play_round()
    notes = [call.args[0] for call in heard.note.call_args_list]
    return experiment, vars(heard.round_finished.call_args.args[0].uploads), notes


@pytest.mark.parametrize("given", ["train.edge_rounds=1", "timing=flat"])
def test_one_edge_round_equals_flowers_flat_fedavg(given, settings_of):
    updates = []

    def collect(instruction, reply):
        updates.extend((update.arrays, update.samples) for update in reply.updates)

    experiment, *_ = one_round(settings_of(f"{FIXED} model=cnn {given}"), collect)
    assert len({samples for _, samples in updates}) > 3
    for ours, flowers in zip(experiment.weights, aggregate(updates), strict=True):
        np.testing.assert_allclose(ours, flowers, atol=1e-6 if ours.dtype.kind == "f" else 1)


def test_counters_stay_integer_scalars():
    variance, counter = weighted_mean([[np.ones(2, "f4") * k, np.array(k)] for k in (1, 5)], [3, 1])
    assert variance.tolist() == [2, 2]
    assert (counter.shape, counter.dtype, counter) == ((), np.int64, 2)


def test_long_integers_keep_every_digit():
    longs = [[np.array([2**61 - 1, -(2**62) + 7 + k]), np.array([2**64 - 1], "u8")] for k in (0, 4)]
    signed, unsigned = weighted_mean(longs, [3, 1])
    assert signed.tolist() == [2**61 - 1, -(2**62) + 8] and unsigned.tolist() == [2**64 - 1]


def test_the_order_of_arrival_changes_no_bit(settings_of):
    def played(order):
        receive = CloudStrategy.aggregate_fit
        with mock.patch.object(
            CloudStrategy,
            "aggregate_fit",
            lambda cloud, number, results, failures: receive(
                cloud, number, sorted(results, key=lambda r: order[int(r[0].cid)]), failures
            ),
        ):
            return one_round(settings_of(FIXED))[0].weights[0].tobytes()

    assert played("abc") == played("cab") == played("bca")


@pytest.mark.parametrize(
    "overrides",
    [
        "train.lr=0 traffic.speed_mean=200",
        "channel.upload_deadline_s=0.001",
        f"{OWN_CODE} selection=plugins_for_tests.Nobody",
    ],
)
def test_with_nothing_learned_the_model_is_kept_and_time_passes(overrides, run, settings_of):
    result = run(f"{FIXED} {overrides}")
    initial = networks.build(settings_of().model, "fmnist", (1, 8, 8), 10, 0).state_dict()
    torch.testing.assert_close(torch.load(result.path / "model.pt", weights_only=True), initial)
    assert result.rounds.delay_s.min() > 0.27
    assert result.rounds.loss.isna().tolist() == (result.rounds.fits.cumsum() == 0).tolist()
    assert len(result.uploads) == 0 or result.summary["fits"] < len(result.uploads)


def _first_arrays(reply):
    return reply.weights if isinstance(reply, EdgeReply) else reply.updates[0].arrays


def _reshape(reply):
    _first_arrays(reply)[0] = _first_arrays(reply)[0].T


def _poison(reply):
    _first_arrays(reply)[0][0, 0] = np.nan


def _inflate(reply):
    if isinstance(reply, EdgeReply):
        return replace(reply, samples=reply.samples + 1)
    reply.updates[0] = replace(reply.updates[0], samples=reply.updates[0].samples + 1)


@pytest.mark.parametrize("tier", ["on_host", "on_edge"])
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(_reshape, "wrong shapes"), (_poison, "non-finite"), (_inflate, "planned")],
)
def test_a_malformed_update_is_rejected_and_recorded(tier, spoil, reason, settings_of):
    tap = {tier: lambda instruction, reply: instruction.context.edge == 1 and spoil(reply)}
    experiment, uploads, notes = one_round(settings_of(f"{FIXED} model.hidden=9"), **tap)
    rejected = uploads["outcome"] == "rejected"
    assert set(uploads["edge"][rejected]) == {1}
    assert rejected.sum() == 2 if tier == "on_host" else rejected.sum() > 2
    assert len(notes) == 1 and reason in notes[0]
    assert all(np.isfinite(array).all() for array in experiment.weights)


@pytest.mark.parametrize("text", ["", "[{}]", '[{"weights": [0, "x"]}]'])
def test_an_unreadable_reply_is_rejected_and_recorded(text, settings_of):
    def garbled(ins):
        result = send(ins)
        result.metrics["message"] = text if ins.config["edge"] == 1 else result.metrics["message"]
        return result

    experiment, heard = Experiment(settings_of(FIXED)), mock.Mock()
    send = in_process(EdgeClient(in_process(VehicleClient())))
    CloudServer(CloudStrategy(experiment, heard), garbled).play_round()
    uploads = heard.round_finished.call_args.args[0].uploads
    assert set(uploads.edge[uploads.outcome == "rejected"]) == {1}
    assert "unreadable" in heard.note.call_args.args[0]


@pytest.mark.parametrize("tier", ["edge_rule", "cloud_rule"])
def test_fedprox_holds_vehicles_near_the_start(tier, run):
    loose, tight = (run(f"{FIXED} {tier}=fedprox {tier}.proximal_mu={mu}") for mu in (0, 100))
    assert loose.rounds.loss.tolist() == pytest.approx(run(FIXED).rounds.loss.tolist(), rel=1e-5)
    assert tight.rounds.loss.iloc[-1] > loose.rounds.loss.iloc[-1] + 0.02


@pytest.mark.parametrize("tier", ["edge_rule", "cloud_rule"])
def test_fedadam_keeps_batch_norm_variances_valid(tier, run):
    given = f"{FIXED} {OWN_CODE} model=my_model.SmallNet"
    results = [run(f"{given} {tier}=fedadam {tier}.eta=1"), run(given)]
    adam, mean = (torch.load(result.path / "model.pt") for result in results)
    assert adam["features.1.running_var"].min() > 0
    assert (adam["head.weight"] - mean["head.weight"]).abs().max() > 0.3


@pytest.mark.parametrize("merge", ["models", "changes"])
def test_a_buffer_of_one_is_fedasync_written_out(merge, settings_of):
    fits = {}

    def collect(instruction, reply):
        for assignment, update in zip(instruction.assignments, reply.updates, strict=True):
            start, model = assignment.instruction.weights[0], update.arrays[0]
            fits.setdefault(assignment.planned.vehicle, []).append((start, model))

    given = f"timing=buffered timing.buffer=1 timing.mixing=0.6 timing.merge={merge}"
    settings = settings_of(f"{FIXED} scheduler.m=1 train.edge_rounds=4 {given}")
    experiment, uploads, _ = one_round(settings, collect)
    ends_s = uploads["start_s"] + uploads["compute_s"] + uploads["upload_s"]
    merged = [row for row in np.argsort(ends_s) if uploads["outcome"][row] == "delivered"]
    versions = [Experiment(settings).weights[0]]
    for done, row in enumerate(merged):
        given_version = int((ends_s[merged] <= uploads["start_s"][row] + 1e-9).sum())
        start, model = fits[uploads["number"][row]].pop(0)
        np.testing.assert_allclose(start, versions[given_version], atol=1e-6)
        share, now = 0.6 / (1 + done - given_version) ** 0.5, versions[-1]
        versions.append(now + share * (model - (now if merge == "models" else start)))
    assert len(merged) > 8 and uploads["staleness"].max() > 1
    np.testing.assert_allclose(experiment.weights[0], versions[-1], atol=1e-6)


def test_under_the_mean_an_edges_memory_does_not_grow_with_n(settings_of, monkeypatch):
    def play(n):
        given = (
            f"scheduler=fixed scheduler.m=1 scheduler.n={n} channel.blocks=12 model.hidden=20000"
        )
        tracemalloc.start()
        weights = one_round(settings_of(f"{given} train.steps=1"), start_counting)[0].weights
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, b"".join(array.tobytes() for array in weights)

    def start_counting(instruction, reply):
        if instruction.slot == 0:  # after the trainer was made
            tracemalloc.reset_peak()

    all_at_once = play(12)
    monkeypatch.setattr(edges, "_REPLY_BYTES", 1)
    few, many = play(3), play(12)
    assert many[0] < 1.2 * few[0] and many[1] == all_at_once[1]
