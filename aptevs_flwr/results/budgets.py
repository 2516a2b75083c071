"""Compares methods at equal spending, where a budget of time or energy ends the runs."""

import math
from itertools import combinations

import numpy as np
import pandas as pd

from aptevs_flwr.results import statistics
from aptevs_flwr.results.loading import Run

Groups = dict[str, dict[str, list[Run]]]
_KEYS = {"time_s": "max_time_s", "energy_j": "max_energy_j"}
_TABLE = ["scenario", "budget", "method", "metric", "runs", "short", "mean", "deviation"]
_DIFFERENCES = ["scenario", "method", "baseline", "seeds", "gain", "low", "high", "verdict"]
_VERDICTS = {"lower": "worse", "higher": "better"}


def ended_by_budget(run: Run) -> bool:
    return run.summary["stop_reason"] in ("time", "energy")


def budget_of(methods: dict[str, list[Run]]) -> dict[str, float]:
    """The lowest of each kind; empty unless one ended a run."""
    runs = [run for each in methods.values() for run in each]
    if not any(map(ended_by_budget, runs)):
        return {}
    given = {axis: [run.settings["stop"][key] for run in runs] for axis, key in _KEYS.items()}
    return {axis: min(filter(None, limits)) for axis, limits in given.items() if any(limits)}


def value_at(run: Run, budget: dict[str, float]) -> float:
    """Of the last round that ended within the budget. NaN if none did."""
    progress = run.progress
    within = progress[(progress[list(budget)] <= pd.Series(budget)).all(axis=1)]
    return within["value"].iloc[-1] if len(within) else math.nan


def _values(methods: dict[str, list[Run]], budget: dict[str, float]) -> dict[str, pd.Series]:
    """By seed."""
    return {
        method: pd.Series({run.settings["seed"]: value_at(run, budget) for run in runs})
        for method, runs in methods.items()
    }


def _sign(methods: dict[str, list[Run]]) -> int:
    return -1 if next(iter(methods.values()))[0].summary["lower_is_better"] else 1


def _budget_text(budget: dict[str, float]) -> str:
    units = {"time_s": "s", "energy_j": "J"}
    return " and ".join(f"{limit:,.10g} {units[axis]}" for axis, limit in budget.items())


def budget_table(groups: Groups) -> pd.DataFrame:
    """The best first. `short` counts the runs that something else ended before the budget."""
    rows = []
    for scenario, methods in groups.items():
        budget = budget_of(methods)
        own = []
        if budget:
            for method, values in _values(methods, budget).items():
                runs = methods[method]
                names = (scenario, _budget_text(budget), method, runs[0].summary["metric"])
                counts = (len(runs), sum(not ended_by_budget(run) for run in runs))
                own.append((*names, *counts, values.mean(skipna=False), values.std(skipna=False)))
        rows += sorted(own, key=lambda row: np.nan_to_num(-_sign(methods) * row[-2], nan=np.inf))
    return pd.DataFrame(rows, columns=_TABLE)


def budget_differences(groups: Groups, table: pd.DataFrame) -> pd.DataFrame:
    """Each method's gain in the metric over each worse one, paired by seed."""
    rows = []
    for scenario, names in table.dropna(subset="mean").groupby("scenario", sort=False)["method"]:
        methods = groups[str(scenario)]
        values = _values(methods, budget_of(methods))
        for method, baseline in combinations(names, 2):
            if len(names) > statistics.MAX_METHODS_IN_PAIRS and method != names.iloc[0]:
                break
            gains = (_sign(methods) * (values[method] - values[baseline])).dropna().to_numpy()
            if len(gains):
                gain = statistics.paired_mean(gains)
                verdict = _VERDICTS.get(gain.verdict, gain.verdict)
                rows.append((scenario, method, baseline, len(gains), *gain, verdict))
    return pd.DataFrame(rows, columns=_DIFFERENCES)


def as_text(table: pd.DataFrame) -> pd.Series:
    """Mean ± deviation."""

    def text(metric: str, mean: float, deviation: float) -> str:
        if math.isnan(mean):
            return "no round ended"
        scale, digits, unit = (100, ".2f", "%") if metric == "accuracy" else (1, ".4g", "")
        spread = "" if math.isnan(deviation) else f" ± {scale * deviation:{digits}}"
        return f"{scale * mean:{digits}}{spread}{unit}"

    return pd.Series(
        map(text, table["metric"], table["mean"], table["deviation"]), table.index, str
    )
