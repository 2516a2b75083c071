import numpy as np
import pytest
from support import MOTORWAY, OWN_CODE, resume

import aptevs_flwr
from aptevs_flwr import InputError, RunError
from aptevs_flwr.federation.experiment import Experiment
from aptevs_flwr.results.folder import RunFolder
from aptevs_flwr.scheduling.cost import accuracy_deviation, has_converged


def test_accuracy_deviation():
    assert accuracy_deviation(0.80, 0.85, 100) == pytest.approx(0.205672, abs=1e-6)
    assert accuracy_deviation(0.86, 0.85, 100) == 0


def test_the_stop_rule_needs_both_the_target_and_a_settled_loss(settings_of):
    stop, settled = settings_of("stop.patience=2").stop, [2, 0.5, 0.45, 0.44]
    assert has_converged(settled, 0.84, stop)
    assert not has_converged(settled, 0.83, stop)
    assert not has_converged(settled[:3], 0.9, stop)
    assert not has_converged(settled[2:], 0.9, stop)


@pytest.mark.parametrize(
    "overrides",
    [
        "",
        "channel=physical scheduler=planner_full",
        f"{OWN_CODE} scheduler=plugins_for_tests.Meddles",
    ],
)
def test_every_total_follows_from_the_uploads(overrides, run):
    result = run(overrides)
    uploads, rounds, summary = result.uploads, result.rounds, result.summary
    ends_s = (uploads.compute_s + uploads.upload_s).groupby([uploads["round"], uploads.edge_round])
    backhaul_s = 13504832 / 50e6
    delay_s = ends_s.max().sum() + len(rounds) * backhaul_s
    cycles = 2 * 867804 * uploads.samples
    each_j = 1e-27 * cycles * uploads.cpu_hz**2 + uploads.power_w * uploads.upload_s
    energy_j = each_j.sum() + rounds.m.sum() * backhaul_s
    adc = (1 - 100 ** (rounds.accuracy - 0.84)).clip(0).sum()
    totals = [adc, delay_s, energy_j]
    assert [summary[key] for key in ("adc", "delay_s", "energy_j")] == pytest.approx(totals)
    assert summary["cost"] == pytest.approx(np.multiply(summary["alpha"], summary["beta"]) @ totals)


def test_a_run_learns_and_stops_at_its_target(run):
    result = run("scheduler=fpevs stop.max_rounds=60 train.lr=0.1")
    assert result.summary["stop_reason"] == "target"
    assert result.summary["accuracy"] >= 0.84 > result.rounds.accuracy[0]


def test_the_learning_rate_decays_once_per_cloud_round(run):
    steady, stalled = (run(f"train.lr_decay={decay}").rounds.test_loss for decay in (1, 1e-9))
    assert steady[0] == stalled[0] == pytest.approx(stalled[3], abs=1e-5)
    assert steady[3] < steady[0] - 0.01


def test_schedulers_meet_the_same_vehicles_and_prices(run):
    one, other = (
        run(f"scheduler=fixed scheduler.m={m} channel.blocks=40 scheduler.n=40") for m in (1, 3)
    )
    first = [r.uploads.query("round == 1 and edge_round == 1 and edge == 0") for r in (one, other)]
    assert first[0].vehicle.is_unique and 0 < len(first[0]) < 40
    assert first[0][["vehicle", "x_m", "power_w"]].equals(first[1][["vehicle", "x_m", "power_w"]])
    assert one.summary["beta"] == other.summary["beta"]


def test_an_own_model_is_charged_its_own_size_unless_told(run):
    given = f"{OWN_CODE} model=my_model.SmallNet stop.max_rounds=1"
    floats = 8 * 16 + 8 + 4 * 8 + 32 * 10 + 10
    assert run(given).summary["model_bits"] == 32 * floats + 64
    assert run(f"{given} model.bits=1e6").summary["model_bits"] == 1e6


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("scheduler=plugins_for_tests.Raises", r"scheduler failed.*out of ideas.*tests.py, line"),
        ("scheduler=plugins_for_tests.Scripted scheduler.answers=[[9,1]]", r"m in 1\.\.3"),
        ("scheduler=plugins_for_tests.Scripted scheduler.answers=[[1.5,1]]", "whole numbers"),
        ("selection=plugins_for_tests.Everybody", "at most 4 of each edge"),
        ("bandwidth=plugins_for_tests.Negative", "positive weight"),
        ("model=plugins_for_tests.FailsInTraining", "a vehicle failed.*bad layer"),
        ("train.lr=1e12", "non-finite weights"),
    ],
)
def test_a_failure_names_its_cause_and_keeps_a_good_checkpoint(overrides, cause, run, tmp_path):
    with pytest.raises(RunError, match=cause):
        run(f"{OWN_CODE} {overrides} out=failed")
    checkpoint = RunFolder(tmp_path / "failed").read_checkpoint()
    assert all(np.isfinite(array).all() for array in checkpoint["weights"])
    assert not (tmp_path / "failed" / "summary.json").exists()


def test_the_state_is_measured_from_a_trace(settings_of):
    seen = Experiment(
        settings_of(f"traffic=trace traffic.file={MOTORWAY} road.edges=8")
    ).observation
    # The recipe sends in one vehicle a second, at up to 27.8 m/s.
    assert seen.arrival_rate == pytest.approx(0.9, abs=0.2)
    assert 21 < seen.speed_mean < 27.8 and 0.5 < seen.speed_std < 5


def test_squeezed_edges_are_told_as_they_stand(settings_of):
    experiment = Experiment(settings_of(f"traffic=trace traffic.file={MOTORWAY} road.edges=24"))
    assert experiment.scenario.spacing_m == pytest.approx(98, abs=1)
    rates = []
    for time_s in range(0, 300, 20):
        rates.append(experiment.dispatcher.observe(1, time_s, 0, 0).arrival_rate)
    # The recipe sends in 0.75 vehicles a second, and 0.25 more on a ramp along the way.
    assert 0.75 < np.mean(rates) < 1


@pytest.mark.parametrize(
    "layout", ["road.radius_m=60", "road.radius_m=900", "road.sites=[[50,0],[120,0],[700,0]]"]
)
def test_the_arrival_rate_does_not_depend_on_where_the_edges_stand(layout, settings_of):
    seen = Experiment(settings_of(f"traffic.arrival_rate=80 {layout}")).observation
    assert seen.arrival_rate == pytest.approx(80, rel=0.08)


@pytest.mark.parametrize(("at_end", "reason"), [("loop", "max_rounds"), ("stop", "trace_end")])
def test_the_end_of_a_trace(at_end, reason, run, tmp_path):
    given = f"traffic=trace traffic.file={MOTORWAY} traffic.start_s=295 stop.max_rounds=12"
    with pytest.raises(InputError, match="the trace ends after 5 s.*at_end=loop"):
        run(f"{given} out=short")
    resume(tmp_path / "short", [f"traffic.at_end={at_end}"])
    resumed = aptevs_flwr.load("short")
    assert resumed.summary["stop_reason"] == reason
    assert resumed.rounds.equals(run(f"{given} traffic.at_end={at_end}").rounds)
