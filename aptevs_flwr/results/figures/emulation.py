"""What `aptevs emulate` measured."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter, StrMethodFormatter

from aptevs_flwr.results.figures import style

_MARKERS = {"download": "v", "upload": "^", "round": "s"}


def measured_against_charged(table: pd.DataFrame) -> Figure:
    figure, axes = style.plot()
    axes.axhline(0, color="grey", linewidth=0.8)
    for kind, marker in _MARKERS.items():
        rows = table[table["kind"] == kind]
        if len(rows):
            excess = rows["measured_s"] / rows["charged_s"] - 1
            axes.plot(rows["charged_s"], excess, marker, markersize=3, alpha=0.7, label=kind)
    axes.set(xscale="log", xlabel="charged time (s)", ylabel="measured beyond charged")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    style.legend(axes)
    return figure
