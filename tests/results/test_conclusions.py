import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

import aptevs_flwr
from aptevs_flwr import InputError
from aptevs_flwr.results import conclusions, statistics
from aptevs_flwr.results.figures import style
from aptevs_flwr.results.report import write_report


def concluded(**scenarios):
    rows = [
        {"scenario": scenario, "method": method, "seed": seed, "cost": abs(cost), "sound": cost > 0}
        for scenario, methods in scenarios.items()
        for method, costs in methods.items()
        for seed, cost in enumerate(costs)
    ]
    jobs = pd.DataFrame(rows).assign(rounds=1, adc=1.0, delay_s=1.0, energy_j=1.0)
    jobs["stop_reason"] = np.where(jobs.sound, "target", "max_rounds")  # a negative cost missed
    nothing = pd.DataFrame(columns=["scenario"])
    return conclusions.overall(jobs, conclusions.by_scenario(jobs, nothing, nothing))


@pytest.mark.parametrize(
    ("costs", "expected"),
    [
        (
            {"b": [100, 200, 400], "a": [80, 160, 320]},
            "^a is .* 20.0% less than b. That is more than",
        ),
        (
            {"a": [50, 110], "b": [100, 100]},
            r"25.8% less than b. That is within .* About \d+ seeds",
        ),
        ({"a": [50, 200], "b": [100, 100]}, "Not even 1,000 seeds"),
        (
            {"a": [50], "b": [100], "c": [-1]},
            "One seed cannot tell.* 1 of 3 methods are not ranked",
        ),
        ({"a": [50], "b": [-1]}, "Only a is ranked"),
        ({"a": [-1], "b": [-1]}, "No method is ranked"),
        ({"a": [1]}, "nothing to rank"),
    ],
)
def test_a_conclusion_says_who_won_and_how_surely(costs, expected):
    assert re.search(expected, concluded(road=costs))


def test_over_several_scenarios_the_ratios_are_pooled():
    said = concluded(one={"a": [25, 50], "b": [100, 200]}, two={"a": [200, 200], "b": [100, 100]})
    assert f"a is the cheapest, at {1 - math.sqrt(0.5):.1%}" in said and "first in 1 of" in said


def test_the_advised_seeds_show_the_difference_about_four_times_in_five():
    seen = np.array([-0.3, 0.1, -0.1])
    count = statistics.seeds_to_settle(statistics.paired_mean(seen), 3)
    draws = np.random.default_rng(0).normal(seen.mean(), seen.std(ddof=1), (count, 4000))
    assert (stats.ttest_1samp(draws, 0).pvalue < 0.05).mean() == pytest.approx(0.8, abs=0.03)


def test_no_two_of_eight_methods_share_a_colour():
    looks = style.looks(["Sprint", "fpevs", "planner", *"abcde"])
    assert len({look["color"] for look in looks.values()}) == 8


@pytest.fixture(scope="module")
def budgeted(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("budget")
    job = "scheduler=fixed scheduler.m=2 stop.target=1 stop.max_time_s=8 stop.max_rounds=30"
    return [
        run(f"{job} scheduler.n={n} seed={seed} out={folder / f'{n}_{seed}'}")
        for n in (1, 4)
        for seed in (0, 1)
    ]


def test_the_round_that_passes_a_budget_does_not_count(budgeted):
    values = np.reshape([run.rounds.accuracy.iloc[-2] for run in budgeted], (2, 2))
    assert all(run.rounds.time_s.iloc[-2] <= 8 < run.rounds.time_s.iloc[-1] for run in budgeted)
    comparison = aptevs_flwr.compare(budgeted)
    table = comparison.at_budget.sort_values("method")
    assert list(table["mean"]) == pytest.approx(values.mean(axis=1))
    assert list(table.deviation) == pytest.approx(values.std(axis=1, ddof=1))
    assert comparison.budget_differences.gain[0] == pytest.approx(np.ptp(values.mean(axis=1)))
    folder = budgeted[0].path.parent
    told = write_report(folder)
    assert told.startswith("At a budget of 8 s, ") and "missed" not in told
    expected = rf"{100 * values[0].mean():.2f} $\pm$ {100 * values[0].std(ddof=1):.2f}\%"
    assert expected in (folder / "report/budget.tex").read_text()
    assert f"{np.ptp(values.mean(axis=1)):.4f}" in (folder / "report/differences.tex").read_text()


def test_plots_return_their_axes(budgeted):
    learning = aptevs_flwr.plot_learning(budgeted)
    labels = {label.strip() for label in learning.get_legend_handles_labels()[1]}
    assert labels == {"fixed 2×1", "fixed 2×4", "budget"}
    assert learning.figure.get_figwidth() * 72.27 <= 252
    alone = aptevs_flwr.plot_learning(budgeted[0], "round").lines[0].get_ydata()
    assert alone[-1] == budgeted[0].summary["accuracy"]
    assert len(aptevs_flwr.plot_costs(budgeted).patches) == 2 * 3
    assert aptevs_flwr.plot_against(budgeted, "scheduler.n").get_xlabel() == "scheduler.n"
    assert aptevs_flwr.plot_schedule(budgeted[0]).get_xlabel() == "cloud round"
    pyplot.close("all")


def test_a_list_may_hold_folders_but_no_run_twice(budgeted):
    assert len(aptevs_flwr.compare([budgeted[0], str(budgeted[2].path)]).jobs) == 2
    with pytest.raises(InputError, match="repeats"):
        aptevs_flwr.compare([budgeted[0], budgeted[0].path])


def test_names_stay_text_in_a_notebook(run):
    result = run("scheduler=fpevs scheduler.name='<b>x'")
    for shown in (result, comparison := aptevs_flwr.compare([result]), comparison.sweep):
        assert "&lt;b&gt;x" in shown._repr_html_() and "<b>" not in shown._repr_html_()
    assert aptevs_flwr.report(result) == Path(result.path, "report.html")


def test_a_target_is_reached_by_the_measure_that_steers(run):
    result = run("train.validation_share=0.2 stop.target=0.05 stop.patience=0")
    flattered = replace(result, rounds=result.rounds.assign(accuracy=0.0))
    assert flattered.summary["stop_reason"] == "target"
    assert aptevs_flwr.compare([flattered]).to_reach().reached.tolist() == [1]
