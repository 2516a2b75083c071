import numpy as np
import pandas as pd
import pytest

from aptevs_flwr.results.labels import label_runs
from aptevs_flwr.results.statistics import cost_table, difference_table, paired_change
from aptevs_flwr.settings.compose import compose
from aptevs_flwr.settings.request import Request


def jobs(costs, scenario="default", missed=()):
    rows = [
        {"scenario": scenario, "method": method, "seed": seed, "cost": cost}
        | {"stop_reason": "max_rounds" if (method, seed) in missed else "target"}
        for method, values in costs.items()
        for seed, cost in enumerate(values)
    ]
    table = pd.DataFrame(rows).assign(rounds=1, adc=1.0, delay_s=1.0, energy_j=1.0)
    return table.assign(sound=table.stop_reason == "target")


@pytest.mark.parametrize("seeds", [3, 5])
def test_noise_passes_for_a_difference_about_one_time_in_twenty(seeds):
    noise = np.random.default_rng(0).normal(0, 0.15, (400, seeds))
    false_alarms = np.mean([paired_change(row).verdict != "within noise" for row in noise])
    assert 0.02 < false_alarms < 0.09


def test_three_seeds_that_are_all_much_lower_get_students_interval():
    logs = np.log([0.65, 0.52, 0.42])
    margin = 4.302653 * logs.std(ddof=1) / 3**0.5  # from a table of t, for two degrees of freedom
    change = paired_change(logs)
    assert change == pytest.approx(np.expm1(logs.mean() + np.array([0, -margin, margin])))
    assert change.verdict == "lower" and paired_change(np.zeros(3)).verdict == "within noise"


def test_pairing_sees_through_the_spread_between_seeds():
    table = jobs({"a": [100, 400, 1600], "b": [90, 361, 1436]}).sample(frac=1, random_state=1)
    (row,) = difference_table(table).itertuples()
    assert (row.method, row.baseline, row.verdict) == ("b", "a", "lower")
    assert row.low_percent < row.change_percent == pytest.approx(-10, abs=0.01)
    assert cost_table(table).cost[1] == pytest.approx(400)


def test_a_run_that_missed_the_target_is_never_cheap():
    table = jobs({"quits": [1, 1], "works": [50, 60]}, missed=[("quits", 1)])
    costs = cost_table(table)
    assert costs.method.tolist() == ["works", "quits"]
    assert costs["rank"][0] == 1 and pd.isna(costs["rank"][1])
    (row,) = difference_table(table).itertuples()
    assert row.verdict == "a run missed the target" and np.isnan(row.change_percent)


def test_one_seed_gives_no_verdict_and_scenarios_pool_as_ratios():
    both = pd.concat([jobs({"a": [1], "b": [2]}, "x"), jobs({"a": [1000], "b": [8000]}, "y")])
    pooled = difference_table(both, "a").iloc[0]
    assert (pooled.scenario, pooled.verdict) == ("all scenarios", "one seed cannot tell")
    assert pooled.change_percent == pytest.approx(300)


@pytest.mark.parametrize("typed", [True, False])
def test_the_varied_settings_are_found(typed):
    given = {
        "a": "scheduler=fixed scheduler.m=8 scheduler.n=2 traffic.arrival_rate=0.6 seed=1",
        "b": "scheduler=fpevs scheduler.share=0.2 traffic.arrival_rate=0.6",
        "c": "scheduler=fpevs scheduler.share=0.4 traffic.arrival_rate=0.6",
        "d": "scheduler=planner_full traffic.arrival_rate=1.4",
    }
    overrides = {name: Request.parse(text) for name, text in given.items()}
    settings = {name: compose(listed).as_dict() for name, listed in overrides.items()}
    labels = label_runs(settings, overrides if typed else {})
    assert labels.method.tolist() == [
        "fixed 8×2",
        "fpevs share=0.2",
        "fpevs share=0.4",
        "planner_full",
    ]
    assert labels.scenario["d"] == "traffic.arrival_rate=1.4"
    assert labels["traffic.arrival_rate"].tolist() == [0.6, 0.6, 0.6, 1.4]


def test_namesakes_stay_apart_and_the_runtime_parts_nothing():
    given = {"a": ["scheduler=v1.Mine"], "b": ["scheduler=v2.Mine", "runtime=local"]}
    labels = label_runs({name: compose(listed).as_dict() for name, listed in given.items()}, {})
    assert labels.method.tolist() == ["v1.Mine", "v2.Mine"] and labels.scenario.nunique() == 1


@pytest.mark.parametrize("typed", [True, False])
def test_one_value_under_different_keys_makes_different_methods(typed):
    keys = ("phases.consecutive_stalls", "reward.peak_includes_current")
    overrides = {key: Request({f"scheduler.{key}": True}) for key in keys} | {"base": Request()}
    settings = {name: compose(listed).as_dict() for name, listed in overrides.items()}
    assert label_runs(settings, overrides if typed else {}).method.nunique() == 3
