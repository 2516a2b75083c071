"""What a sweep shows, in a few sentences: who won, by how much, and whether that is noise."""

import math

import pandas as pd

from aptevs_flwr.results import budgets, statistics
from aptevs_flwr.results.statistics import MOST_SEEDS, Change

_MOST_SCENARIOS = 4


def _certainty(change: Change, seeds: int, interval: str) -> str:
    """`change` is on the scale on which its interval is symmetric."""
    if seeds < 2:
        return "One seed cannot tell whether that is noise; run at least three."
    bounds = f"(95% interval {interval}, over {seeds} seeds)"
    if change.verdict != "within noise":
        return f"That is more than noise {bounds}."
    needed = statistics.seeds_to_settle(change, seeds)
    count = f"About {needed} seeds would" if needed else f"Not even {MOST_SEEDS:,} seeds would"
    return f"That is within noise {bounds}. {count} settle a difference of this size."


def _saving_text(percent: float) -> str:
    return f"{abs(percent):.1f}% {'more' if percent < 0 else 'less'}"


def _on_cost(jobs: pd.DataFrame, ranked: list[str]) -> str:
    others = [method for method in jobs["method"].unique() if method not in ranked]
    unranked = f"{len(others)} of {len(others) + len(ranked)} methods are not ranked"
    if len(ranked) < 2:
        alone = f"Only {ranked[0]} is ranked" if ranked else "No method is ranked"
        return f"{alone}: that takes reaching the target with every seed, and a seed in common."
    row = statistics.difference(jobs, *ranked[:2]) or {}
    if "change_percent" not in row:
        return f"{ranked[0]} and {ranked[1]} cannot be compared: {row['verdict']}."
    saving, most, least = (-row[f"{name}_percent"] for name in Change._fields)
    logs = Change(*(math.log1p(-percent / 100) for percent in (saving, most, least)))
    return (
        f"{ranked[0]} is the cheapest, at {saving:.1f}% less than {ranked[1]}. "
        + _certainty(logs, row["seeds"], f"from {_saving_text(least)} to {_saving_text(most)}")
        + (f" {unranked}." if others else "")
    )


def _at_budget(table: pd.DataFrame, differences: pd.DataFrame) -> str:
    best = table.iloc[0]
    result = budgets.as_text(table).iloc[0]
    opening = f"At a budget of {best['budget']}"
    if math.isnan(best["mean"]):
        return f"{opening}, no method ended a round with every seed."
    if differences.empty:
        return f"{opening}, {best['method']} reaches {best['metric']} {result}."
    lead = differences.iloc[0]
    scale, unit = (100, " points") if best["metric"] == "accuracy" else (1, "")
    gain = Change(*(scale * lead[name] for name in ("gain", "low", "high")))
    return (
        f"{opening}, {best['method']} has the best {best['metric']}, {result}."
        f" {lead['method']} is {gain.change:.3g}{unit} ahead of {lead['baseline']}. "
        + _certainty(gain, lead["seeds"], f"from {gain.low:.3g} to {gain.high:.3g}")
    )


def by_scenario(
    jobs: pd.DataFrame, at_budget: pd.DataFrame, differences: pd.DataFrame
) -> dict[str, str]:
    costs = statistics.cost_table(jobs)
    found = {}
    for name, rows in costs.groupby("scenario", sort=False):
        own_jobs, table, leads = (t[t["scenario"] == name] for t in (jobs, at_budget, differences))
        if len(table):
            found[str(name)] = _at_budget(table, leads)
        elif len(rows) == 1:
            found[str(name)] = f"Only {rows['method'].iloc[0]} ran, so there is nothing to rank."
        else:
            found[str(name)] = _on_cost(own_jobs, list(rows.dropna(subset="rank")["method"]))
    return found


def overall(jobs: pd.DataFrame, sentences: dict[str, str]) -> str:
    """Over all scenarios where two methods are ranked in each, and else for the first few."""
    if len(sentences) == 1:
        return next(iter(sentences.values()))
    costs = statistics.cost_table(jobs).dropna(subset="rank")
    costs = costs[costs.groupby("method")["scenario"].transform("size") == len(sentences)]
    means = costs["cost"].map(lambda cost: math.log(cost or 1)).groupby(costs["method"]).mean()
    ranked = list(means.sort_values().index)
    if len(ranked) > 1:
        wins = ((costs["method"] == ranked[0]) & (costs["rank"] == 1)).sum()
        return (
            f"Over all {len(sentences)} scenarios, {_on_cost(jobs, ranked)}"
            f" {ranked[0]} comes first in {wins} of them."
        )
    lines = [f"{name}: {sentence}" for name, sentence in sentences.items()]
    rest = [f"The page concludes on the other {len(lines) - _MOST_SCENARIOS} scenarios."]
    return "\n".join(lines[:_MOST_SCENARIOS] + rest * (len(lines) > _MOST_SCENARIOS))
