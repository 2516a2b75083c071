"""The league in one figure: a row of plots for each track."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import Locator, LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from aptevs_flwr.results.figures import style

_TOTALS = {"change": "cost", "delay": "time", "energy": "energy"}
_ROW_INCHES = 0.14
_FRAME_INCHES = 0.65


class Standings(NamedTuple):
    """One track's ranking, as the figure takes it."""

    title: str
    table: pd.DataFrame  # a `league_table`
    rival: str
    marked: Collection[str]


def _ticks(low: float, high: float) -> Locator:
    if high < 2 * low:
        return MaxNLocator(4, steps=[1, 2, 5])
    if high < 6 * low:
        return LogLocator(subs=(1, 1.5, 2, 3, 5, 7))
    return LogLocator(subs=(1, 2, 5) if high < 40 * low else (1, 3))


def _plot(axes: Axes, standings: Standings, total: str) -> None:
    for place, row in enumerate(standings.table.to_dict("records")):
        if pd.isna(row["change_percent"]):
            why = f"missed the target in {row['missed']} of {row['runs']} runs"
            text = (why if row["missed"] else "not ranked") * (total == "change")
            axes.text(
                0.98, place, text, va="center", ha="right", transform=axes.get_yaxis_transform()
            )
            continue
        is_marked = row["method"] in standings.marked
        colour = style.COLOURS[0 if is_marked else 6]
        ratio = 1 + row[f"{total}_percent"] / 100
        axes.plot(ratio, place, "D" if is_marked else "o", color=colour, markersize=3)
        if total == "change":
            ends = [1 + row[key] / 100 for key in ("low_percent", "high_percent")]
            axes.plot(ends, [place] * 2, color=colour, linewidth=0.8)
    axes.axvline(1, color="grey", linestyle=":", linewidth=1)
    axes.grid(axis="y", color="0.92", linewidth=0.5)
    axes.set(xscale="log", xlabel=f"{_TOTALS[total]} over {standings.rival}'s")
    axes.xaxis.set_major_locator(_ticks(*axes.get_xlim()))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def league_figure(tracks: Sequence[Standings]) -> Figure:
    """A method that cannot be ranked has a note in place of its marks."""
    heights = [_ROW_INCHES * len(each.table) for each in tracks]
    size = (2 * style.COLUMN_INCHES, sum(heights) + _FRAME_INCHES * len(tracks))
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(
        len(tracks), 3, sharey="row", squeeze=False, height_ratios=heights, width_ratios=(2, 1, 1)
    )
    for row, standings in zip(grid, tracks, strict=True):
        for axes, total in zip(row, _TOTALS, strict=True):
            _plot(axes, standings, total)
        names = [style.wrapped(name, 30) for name in standings.table["method"]]
        row[0].set_yticks(range(len(names)), names)
        row[0].set_ylim(len(names) - 0.5, -0.5)
        row[0].set_title(f"{standings.title} (lower is better)", loc="left", weight="bold")
    return figure
