"""A map of a run's streets, and of where no edge covers them."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from scipy.spatial import KDTree

from aptevs_flwr.results.figures import style

_MOST_NUMBERED = 30


def coverage_map(road: dict[str, Any]) -> Figure | None:
    """Of `replay.positions`. A street is wherever a vehicle drove during the run."""
    xy_m = np.concatenate([frame["xy"] for frame in road["frames"]]).reshape(-1, 2)
    if not len(xy_m):
        return None
    sites_m = np.array(road["sites"])
    radius_m = road["radius"]
    is_gap = KDTree(sites_m).query(xy_m)[0] > radius_m + 1  # the places are whole metres
    width_m, height_m = np.ptp(np.vstack([xy_m, sites_m - radius_m, sites_m + radius_m]), axis=0)
    figure, axes = style.plot(np.clip(3 * height_m / width_m, 0.6, 3) + 0.5)
    for number, site in enumerate(sites_m):
        axes.add_patch(Circle(site, radius_m, color=style.COLOURS[0], alpha=0.1, linewidth=0))
        if len(sites_m) <= _MOST_NUMBERED:
            axes.annotate(str(number), site, (2, 3), textcoords="offset points", fontsize=6)
    for where, colour, label in (
        (~is_gap, "#777777", "covered"),
        (is_gap, style.COLOURS[1], f"gap ({is_gap.mean():.0%})"),
    ):
        places_m = np.unique(xy_m[where], axis=0)
        axes.plot(*places_m.T, ".", color=colour, markersize=1, rasterized=True)
        axes.plot([], [], color=colour, label=label)
    axes.plot(*sites_m.T, "^", color=style.COLOURS[0], markersize=3, label="edge")
    axes.set(xlabel="x (m)", ylabel="y (m)")
    axes.set_aspect("equal", "datalim")
    style.legend(axes)
    return figure
