"""What a run's page needs to draw any moment: who did what, and where every vehicle was."""

from typing import Any

import numpy as np
import pandas as pd

from aptevs_flwr.results.loading import Run
from aptevs_flwr.road.layout import lay_out, names_of
from aptevs_flwr.settings.base import validate
from aptevs_flwr.settings.schema import Settings

_STEP_S = 1.0
_MAX_FRAMES = 2000
_MAX_POINTS = 150_000
_TIMES = ("start_s", "download_s", "compute_s", "upload_s", "merged_s")


def columns_of(table: pd.DataFrame, digits: int = 4) -> dict[str, list[Any]]:
    """For JSON, which has no NaN."""
    return table.round(digits).astype(object).where(table.notna(), None).to_dict("list")


def work_of(run: Run) -> dict[str, Any]:
    uploads = run.uploads[
        ["round", "edge_round", "edge", "vehicle", "outcome", "x_m", "y_m", *_TIMES]
    ]
    return {
        "uploads": columns_of(uploads.round({"x_m": 0, "y_m": 0})),
        "rounds": columns_of(run.rounds[["m", "n", "phase", "edges", "time_s"]]),
    }


def positions(run: Run) -> dict[str, Any]:
    """Traffic is a function of time, so it is played again. InputError if its file is gone."""
    traffic, cells, _ = lay_out(validate(Settings, run.settings))
    end_s = run.rounds["time_s"].iloc[-1]
    crowd = max(len(traffic.present(time_s)) for time_s in np.linspace(0, end_s, 20))
    count = int(max(2, min(end_s / _STEP_S + 2, _MAX_FRAMES, _MAX_POINTS / max(crowd, 1))))
    names = dict[str, int]()
    frames = []
    for time_s in np.linspace(0, end_s, count).tolist():
        vehicles = traffic.present(time_s)
        present = names_of(vehicles, traffic, run.summary.get("names"))
        ids = [names.setdefault(name, len(names)) for name in present]
        xy_m = traffic.motion(vehicles, time_s).xy_m.round().astype(int)
        frames.append({"ids": ids, "xy": xy_m.ravel().tolist()})
    layout = {"sites": cells.sites_m.round(1).tolist(), "radius": cells.radius_m}
    return layout | {"names": list(names), "frames": frames, "step": end_s / (count - 1)}
