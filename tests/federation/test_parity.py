"""Flower's strategies and users' apps give here what Flower's own loop gives."""

import inspect
from unittest import mock

import flower_loop
import numpy as np
import parity_apps as apps
import pytest
from flwr.common import ndarrays_to_parameters
from flwr.server import strategy as classic
from flwr.serverapp import strategy as message
from support import OWN_CODE

from aptevs_flwr import InputError
from aptevs_flwr.federation.experiment import Experiment
from aptevs_flwr.runtimes import launch, local

CLIENTS, ROUNDS = 7, 3
ONE_CELL = f"road.sites=[[0,9]] scheduler.m=1 scheduler.n={CLIENTS} road.radius_m=900"
SITES = ",".join(f"[{100 * client},9]" for client in range(CLIENTS))
# Three ways to put the same clients under one strategy for the same number of merges.
PLACES = {
    "edge": ("edge_rule", f"{ONE_CELL} train.edge_rounds={ROUNDS} stop.max_rounds=1"),
    "cloud over vehicles": ("cloud_rule", f"{ONE_CELL} timing=flat train.edge_rounds=1"),
    "cloud over edges": (
        "cloud_rule",
        f"road.sites=[{SITES}] scheduler.m={CLIENTS} scheduler.n=1 train.edge_rounds=1",
    ),
}
CLIPPED = {"noise_multiplier": 0.0, "num_sampled_clients": CLIENTS}
ARGUMENTS = {
    "Bulyan": ({"num_malicious_clients": 1, "to_keep": 0}, {"num_malicious_nodes": 1}),
    "FedAvgM": [{"server_momentum": 0.7, "server_learning_rate": 0.8}] * 2,
    "FedProx": [{"proximal_mu": 0.1}] * 2,
    "Krum": ({"num_malicious_clients": 1}, {"num_malicious_nodes": 1}),
    "MultiKrum": (None, {"num_malicious_nodes": 1, "num_nodes_to_select": 3}),
    "QFedAvg": ({}, {"client_learning_rate": 0.5, "q": 0.5}),
    "DPFedAvgFixed": (CLIPPED | {"clip_norm": 0.5}, None),
    "DPFedAvgAdaptive": (CLIPPED, None),
}
REFUSED = {
    "classic.DPFedAvgAdaptive": "clipping mod|bound for privacy",
    "classic.DPFedAvgFixed": "clipping mod|bound for privacy",
    "classic.FedAvgAndroid": "Android's flat arrays",
    "classic.FedXgbBagging": "trees",
    "classic.FedXgbCyclic": "trees",
    "classic.FedXgbNnAvg": "trees",
    "classic.QFedAvg": "needs an evaluate_fn",
    "message.FedXgbBagging": "trees",
    "message.FedXgbCyclic": "trees",
}
SHIPPED = [
    f"{api}.{name}"
    for api, module in (("classic", classic), ("message", message))
    for name in module.__all__
    if name not in ("Strategy", "Result")
]


@pytest.fixture(scope="module")
def play(settings_of, tmp_path_factory):
    """Returns the last weights, each finished round, and the notes."""
    trace = tmp_path_factory.mktemp("parked") / "parked.csv"
    rows = [f"{t},car{i},{100 * i},0" for t in (0, 9999) for i in range(CLIENTS)]
    trace.write_text("\n".join(["time,id,x,y", *rows]))
    common = f"{OWN_CODE} traffic=trace traffic.file={trace} scheduler=fixed channel.blocks=8"
    common += f" stop.target=1e-9 stop.max_rounds={ROUNDS} runtime.workers=1"
    settings = {place: settings_of(f"{common} {given}") for place, (_, given) in PLACES.items()}

    def play(place, app, rule=None, more=None, **options):
        vehicle = {"_target_": f"parity_apps.{app}", "partitions": CLIENTS}
        changes = {"vehicle": vehicle | {"initial": "parity_apps.first"} | options}
        changes |= {PLACES[place][0]: rule or {}} | (more or {})
        heard = mock.Mock()
        with launch.quiet_flower():
            experiment = Experiment(settings[place].replace(changes), needs_training_set=True)
            local.server(experiment, heard).play()
        rounds = [call.args[0] for call in heard.round_finished.call_args_list]
        notes = [*experiment.first_notes, *(call.args[0] for call in heard.note.call_args_list)]
        return experiment.weights, rounds, " ".join(notes)

    return play


def assert_same(ours, flowers):
    assert len(ours) == len(flowers) and not np.allclose(ours[0], apps.first()["body"])
    for one, other in zip(ours, flowers, strict=True):
        np.testing.assert_allclose(one, other, rtol=2e-5, atol=2e-6)


def in_flower(strategy, app, **config):
    app = getattr(apps, app)
    if isinstance(strategy, classic.Strategy):
        return flower_loop.classic(strategy, app, CLIENTS, ROUNDS)
    return flower_loop.message(strategy, app, CLIENTS, ROUNDS, apps.first_record(), **config)


def shipped(full_name):
    """Its settings, what builds it for Flower, and the app that goes with it."""
    api, name = full_name.split(".")
    module = classic if api == "classic" else message
    arguments = ARGUMENTS.get(name, ({}, {}))[api == "message"]
    if name.startswith("Differential"):
        arguments = CLIPPED | ({"clipping_norm": 0.5} if "Fixed" in name else {})
    kind, settings, built = getattr(module, name), dict(arguments), dict(arguments)
    if "strategy" in inspect.signature(kind).parameters:
        settings["strategy"] = {"_target_": f"{module.__name__}.FedAvg"}
        built["strategy"] = module.FedAvg()
    elif api == "classic":
        built["initial_parameters"] = ndarrays_to_parameters(list(apps.first().values()))
    mod = "plain" if "ClientSide" not in name else "fixed" if "Fixed" in name else "adaptive"
    return (
        settings | {"_target_": f"{module.__name__}.{name}"},
        lambda: kind(**built),
        f"{api}_{mod}",
    )


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", SHIPPED)
def test_every_strategy_that_flower_ships_agrees_or_is_refused(name, place, play):
    rule, build, app = shipped(name)
    reason = REFUSED.get(name)
    if "ClientSide" in name and place == "cloud over edges":
        reason = "its clients are edges"
    if reason:
        with pytest.raises(InputError, match=reason):
            play(place, app, rule)
        return
    as_it_is = {"privacy.noise_only": True}  # or a wrapper's clients would weigh the same
    weights, rounds, _ = play(place, app, rule, as_it_is)
    flowers, metrics = in_flower(build(), app)
    assert_same(weights, flowers)
    assert rounds[-1].row["test_loss"] == pytest.approx(metrics["loss"][-1], rel=1e-4)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("name", "app"),
    [
        ("ZeroesBias", "message_plain"),
        ("HalvesRate", "message_plain"),
        ("RateByNode", "message_plain"),
        ("EachItsOwn", "classic_plain"),
        ("EvenOnly", "classic_plain"),
        ("PicksEven", "classic_plain"),
    ],
)
def test_a_users_strategy_sees_names_configs_clients_and_metrics(name, app, place, play):
    rule = {"_target_": f"parity_apps.{name}"}
    weights, _, notes = play(place, app, rule, fit_config={"rate": 0.5})
    assert_same(weights, in_flower(getattr(apps, name)(), app, rate=0.5)[0])
    assert ("leaves out clients" in notes) == (name == "PicksEven")


@pytest.mark.parametrize("place", list(PLACES)[1:])
@pytest.mark.parametrize("rule", [None, {"_target_": "flwr.serverapp.strategy.FedAvg"}])
@pytest.mark.parametrize("app", ["message_personal", "message_modded"])
def test_an_app_with_private_state_or_mods_is_trained_and_judged_alike(app, rule, place, play):
    weights, rounds, notes = play(place, app, rule)
    flowers, metrics = in_flower(message.FedAvg(), app)
    assert_same(weights, flowers)
    for key in ("loss", "number"):
        assert [each.row[f"test_{key}"] for each in rounds] == pytest.approx(metrics[key], rel=1e-5)
    assert ("Flower warns of the app: the brakes are worn" in notes) == (app == "message_modded")


def test_the_clouds_strategy_configures_and_sums_up_the_evaluation(play):
    _, rounds, _ = play("cloud over edges", "classic_plain", {"_target_": "parity_apps.judging"})
    metrics = in_flower(apps.judging(), "classic_plain")[1]
    assert [each.row["test_loss"] for each in rounds] == pytest.approx(metrics["loss"], rel=1e-5)
    assert [each.row["test_fits"] for each in rounds] == metrics["fits"] == [7, 8, 9]


def test_an_edges_rule_leaves_the_apps_round_alone_and_metrics_are_recorded(play):
    more = {"stop.max_rounds": 2}
    for rule in (None, {"_target_": "flwr.serverapp.strategy.FedAvg"}):
        _, (_, second), _ = play("edge", "message_plain", rule, more)
        spent = [row for row in second.metrics if row["name"] == "epsilon"]
        assert [row["value"] for row in spent] == [1 + i for i in range(CLIENTS)] * ROUNDS
        assert spent[2]["vehicle"] == "car2" and "by_class[0]" in str(second.metrics)
        mean = np.average(range(CLIENTS), weights=5 + 2 * np.arange(CLIENTS))
        assert second.row["train_epsilon"] == pytest.approx(1 + mean)


def private(side="Server", inner="FedAvg", **arguments):
    return {
        "_target_": f"flwr.serverapp.strategy.DifferentialPrivacy{side}SideFixedClipping",
        "strategy": {"_target_": f"flwr.serverapp.strategy.{inner}"},
        **CLIPPED,
        "clipping_norm": 1.0,
        **arguments,
    }


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("rule", [private(), {"_target_": "parity_apps.OwnNoise"}])
def test_no_buffer_passes_by_a_bound_for_privacy(rule, place, play):
    weights, *_ = play(place, "leaping", rule, initial="parity_apps.normed")
    assert abs(weights[4]).max() < ROUNDS  # BatchNorm's mean, which every fit moves by 100


def test_the_noise_has_the_stated_size_and_flower_warns_of_a_leak(play):
    rule = private(noise_multiplier=3.0, num_sampled_clients=6)
    wide = {"initial": {"_target_": "parity_apps.first", "width": 4000}}
    weights, _, notes = play("cloud over edges", "leaping", rule, **wide)
    assert weights[0].std() == pytest.approx(3 / 6 * ROUNDS**0.5, rel=0.03)
    assert "Flower warns of cloud_rule" in notes and "privacy leakage" in notes


@pytest.mark.parametrize("place", PLACES)
def test_under_a_wrapper_every_client_weighs_the_same(place, play):
    """The app's partitions hold 5 to 17 examples."""
    weights, *_ = play(place, "message_plain", private(clipping_norm=1e6))
    flowers = private(clipping_norm=1e6)["strategy"] | {"_target_": "parity_apps.EqualWeights"}
    assert_same(weights, play(place, "message_plain", flowers)[0])
    assert not np.allclose(weights[0], play(place, "message_plain")[0][0], rtol=1e-3)


def test_a_wrappers_noise_is_for_the_clients_that_arrive(play):
    rule = private(noise_multiplier=3.0, num_sampled_clients=10 * CLIENTS)
    wide = {"initial": {"_target_": "parity_apps.first", "width": 4000}}
    weights, *_ = play("cloud over edges", "leaping", rule, **wide)
    assert weights[0].std() == pytest.approx(3 / CLIENTS * ROUNDS**0.5, rel=0.03)


@pytest.mark.parametrize("inner", ["FedAdam", "FedMedian", "FedTrimmedAvg"])
def test_a_wrapper_around_anything_but_a_mean_is_refused(inner, play):
    with pytest.raises(InputError, match=f"set for a mean, and {inner} makes"):
        play("cloud over vehicles", "message_plain", private(inner=inner))


BUFFERED = {"_target_": "aptevs_flwr.timeline.timings.Buffered", "merge": "models"}


@pytest.mark.parametrize(
    ("app", "rule", "more", "cause"),
    [
        ("message_plain", private("Client"), {}, "needs Flower's clipping mod"),
        ("message_fixed", private("Client"), {"compression.bits": 4}, "after its clipping"),
        (
            "message_fixed",
            private("Client"),
            {"timing": BUFFERED | {"staleness_exponent": 0}},
            "stale update",
        ),
        ("leaping", private(inner="FedAdam"), {"initial": "parity_apps.normed"}, "buffers"),
        ("without_a_number", None, {}, "no single number"),
        ("growing", None, {}, r"shape \(9,\).*fixed set of float arrays"),
        ("growing", None, {"initial": "parity_apps.trees"}, "XGBoost"),
        ("classic_secure", None, {}, "secaggplus_mod. Secure aggregation is not supported"),
        ("leaping", None, {"frozen": ["bias"]}, "vehicle.frozen: the app changes bias"),
        ("leaping", None, {"buffers": ["head"]}, "no array matches head; there are body, bias"),
    ],
)
def test_what_cannot_agree_with_flower_is_refused_at_the_start(app, rule, more, cause, play):
    options = {key: more.pop(key) for key in ("initial", "frozen", "buffers") if key in more}
    with pytest.raises(InputError, match=cause):
        play("edge", app, rule, more, **options)


@pytest.mark.parametrize("initial", ["normed", "normed_without_names"])
def test_buffers_are_found_and_spared_by_an_optimiser_but_not_by_the_median(initial, play):
    given = {"place": "cloud over edges", "initial": f"parity_apps.{initial}"}
    adam = {"_target_": "flwr.server.strategy.FedAdam", "eta": 0.01}
    weights, _, notes = play(app="leaping", rule=adam, **given)
    assert weights[2].max() < 2 and weights[4] == pytest.approx([100 * ROUNDS] * 3)
    assert weights[6] == 100 * ROUNDS and "Buffers get the weighted mean" in notes

    median = {"_target_": "flwr.serverapp.strategy.FedMedian"}
    weights, *_ = play(app="message_plain", rule=median, more={"stop.max_rounds": 1}, **given)
    start = apps.normed_without_names()
    variances = [apps.stepped(part, start, 0.5)[5] for part in range(CLIENTS)]
    assert weights[5] == pytest.approx(np.median(variances, axis=0))


def test_an_apps_frozen_and_tied_arrays_are_not_charged_unless_it_moves_them(play):
    for app, numbers in (("adapting", 41), ("leaping", 41 + 40 * 41)):
        weights, rounds, _ = play("edge", app, initial="parity_apps.frozen_body")
        assert set(rounds[0].uploads.bits) == {32 * numbers}
        assert sum(array.size for array in weights) == numbers


def test_a_loss_that_is_not_reported_is_not_invented(play):
    more = {"stop.target": 0.8, "stop.patience": 1}
    _, rounds, _ = play("cloud over edges", "without_a_loss", more=more)
    assert len(rounds) == 1 and np.isnan([rounds[0].row["loss"], rounds[0].row["test_loss"]]).all()
