"""What a sweep's page shows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pandas as pd

from aptevs_flwr.results import budgets, statistics, tables
from aptevs_flwr.results.comparison import Comparison
from aptevs_flwr.results.figures import style
from aptevs_flwr.results.figures import sweep as figures
from aptevs_flwr.results.loading import Run
from aptevs_flwr.results.replay import columns_of
from aptevs_flwr.results.report_files import ReportFiles
from aptevs_flwr.results.wording import empty_rounds_note, summary_text

_MAX_DRAWN_SCENARIOS = 12
_MAX_KEYS = 3
_BY_SCENARIO = ["scenario"]


class Wishes(NamedTuple):
    """What the user asked of a sweep's report."""

    baseline: str | None = None
    order: Sequence[str] = ()
    reach: Sequence[float] = ()
    against: Sequence[str] = ()
    metrics: Sequence[str] = ()


def _scenario_figures(
    methods: figures.Methods, looks: figures.Looks, number: int, out: ReportFiles
) -> dict[str, Any]:
    drawn = {style.curve_name(axis): figures.curves(methods, axis, looks) for axis in style.AXES}
    plots = drawn | {"costs": figures.cost_bars(methods), "grid": figures.fixed_grid(methods)}
    shown: dict[str, Any] = {
        name: out.figure(f"{name}_{number}", plot) for name, plot in plots.items()
    }
    # Only for the first scenario, since there is one for each method.
    adaptive = list(methods.items())[: figures.MAX_CURVES] if number == 1 else []
    pictures = (
        out.figure(f"choices_{number}_{i}", figures.choices(*m)) for i, m in enumerate(adaptive, 1)
    )
    return shown | {"choices": list(filter(None, pictures))}


def _against(tables_: dict[tuple[str, str], pd.DataFrame], out: ReportFiles) -> list[Any]:
    shown = []
    for number, ((key, metric), table) in enumerate(tables_.items(), 1):
        out.csv(f"against_{number}", table)
        plot = out.figure(f"against_{number}", figures.against(table, key, metric))
        shown.append((plot, f"{tables.header(metric)} against {key}"))
    return shown


def _job(name: str, run: Run) -> dict[str, Any]:
    columns = ["m", "n", run.summary["metric"], "fits", "scheduled", "delay_s", "energy_j", "cost"]
    lines = [summary_text(run.summary), empty_rounds_note(run)]
    return {
        "summary": "\n".join(filter(None, lines)),
        "headers": list(map(tables.header, columns)),
        "columns": list(
            columns_of(run.rounds[columns].round(dict.fromkeys(columns[5:], 1))).values()
        ),
        "page": quote(f"{name}/report.html") if (run.path / "report.html").exists() else None,
    }


def plotted_against(comparison: Comparison, wishes: Wishes) -> dict[tuple[str, str], pd.DataFrame]:
    keys = wishes.against or comparison.swept_keys[:_MAX_KEYS]
    metrics = wishes.metrics or ("cost", "delay_s", "energy_j")
    return {(key, metric): comparison.against(key, metric) for key in keys for metric in metrics}


def _inputs(methods: figures.Methods) -> str:
    settings = next(iter(methods.values()))[0].settings
    task = settings["task"]
    traffic = settings["traffic"]
    problem = settings["vehicle"]["_target_"] or Path(task["path"] or task["name"]).name
    road = f"the trace {Path(traffic['file']).name}" if traffic.get("file") else traffic["kind"]
    return f"The task is {problem}, and the traffic is {road}."


def _is_all_budgets(comparison: Comparison) -> bool:
    return set(comparison.at_budget["scenario"]) == set(comparison.groups)


def _budgets_and_differences(comparison: Comparison, out: ReportFiles) -> dict[str, Any]:
    """In a study that is all at budgets, differences.tex holds those of the metric."""
    pairs = ["scenario", "baseline"]
    at_budget = comparison.at_budget
    changes = "method change_percent low_percent high_percent delay_percent energy_percent"
    shown = {"differences": out.table("differences", comparison.differences, changes, pairs)}
    if len(at_budget):
        at_budget = at_budget.assign(result=budgets.as_text(at_budget))
        name = "differences" if _is_all_budgets(comparison) else "budget_differences"
        shown["budget"] = out.table(
            "budget", at_budget, "method runs result", ["scenario", "metric", "budget"]
        )
        shown["gains"] = out.table(
            name, comparison.budget_differences, "method gain low high", pairs
        )
    return shown


def sweep_page(
    comparison: Comparison, wishes: Wishes, out: ReportFiles, notes: list[str]
) -> dict[str, Any]:
    sweep = comparison.sweep
    jobs = comparison.jobs
    scenarios = comparison.groups
    notes += [*comparison.notes, *(f"Skipped: {reason}" for reason in sweep.skipped.values())]
    if failed := len(sweep.attempts) - len(jobs):
        notes.append(f"{failed} jobs did not finish, and their methods are not ranked.")
    if missed := (~jobs["stop_reason"].isin(["target", "time", "energy"])).sum():
        notes.append(
            f"{missed} of {len(jobs)} runs missed the target. Their costs are only lower bounds,"
            " and their methods are not ranked."
        )
    if empty := sum((run.rounds["fits"] == 0).any() for run in sweep.runs.values()):
        notes.append(
            f"{empty} of {len(jobs)} runs had rounds that merged no update; open one for the cause."
        )
    drawn = dict(list(scenarios.items())[:_MAX_DRAWN_SCENARIOS])
    if len(drawn) < len(scenarios):
        notes.append(f"Only the first {len(drawn)} scenarios have figures.")
    if len(comparison.methods) > figures.MAX_CURVES:
        notes.append(
            f"A plot shows {figures.MAX_CURVES} methods at most; choose them with --order."
        )
    known = style.looks(comparison.methods)
    looks = {method: known[method] for method in comparison.methods}
    first = next(iter(scenarios.values()))
    overview = (
        figures.cost_bars(first)
        if len(scenarios) == 1
        else figures.cost_dots(dict(list(scenarios.items())[:40]), looks)
    )
    runs = jobs.reset_index()
    return {
        "title": sweep.path.resolve().name,
        "summary": f"{len(jobs)} runs. Scenarios: {len(scenarios)}. Methods: {len(looks)}."
        f" Seeds: {', '.join(map(str, sorted(jobs['seed'].unique())))}.",
        "conclusion": comparison.conclusion,
        "conclusions": comparison.conclusions,
        "inputs": {name: _inputs(methods) for name, methods in scenarios.items()},
        "overview": None if _is_all_budgets(comparison) else out.figure("costs", overview),
        **_budgets_and_differences(comparison, out),
        "costs": out.table(
            "costs",
            comparison.costs,
            "method runs missed cost cost_sd adc delay_s energy_j",
            _BY_SCENARIO,
        ),
        "prices": out.table(
            "prices",
            comparison.prices,
            "method accuracy_share delay_share energy_share",
            _BY_SCENARIO,
        ),
        "reach": out.table(
            "reach",
            comparison.to_reach(wishes.reach),
            "method runs reached time_s energy_j bits",
            ["scenario", "level"],
        ),
        "runs": out.table(
            "runs", runs, "method seed stop_reason cost delay_s energy_j", _BY_SCENARIO
        ),
        "against": _against(plotted_against(comparison, wishes), out),
        "pooled": statistics.POOLED,
        "scenarios": {
            name: _scenario_figures(methods, looks, number, out) if name in drawn else {}
            for number, (name, methods) in enumerate(scenarios.items(), 1)
        },
        "data": [(name, _job(name, run)) for name, run in sweep.runs.items()],
    }
