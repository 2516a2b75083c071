"""python benchmarks/league_studies.py STUDY: runs the league's tuned methods with one change.

`levers` holds back each lever of planner_joint, `cnn` gives the finalists the paper's CNN,
`elsewhere` takes the two leaders to other roads, and `longer` tunes them for longer.
Each adds what docs/results/league_STUDY/runs.csv lacks, so it can be stopped and begun again.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from joblib import Parallel, delayed
from league import FINALISTS, run_of, search_for

from aptevs_flwr.app.league.playing import settings_on
from aptevs_flwr.app.league.standings import standings_of
from aptevs_flwr.settings import tracks
from aptevs_flwr.settings.request import Request
from aptevs_flwr.settings.schema import usable_cores

RESULTS = Path(__file__).parent.parent / "docs" / "results"
OPEN_TRACKS = ("highway", "city")
LEADERS = ("planner_joint", "constant")
HELD = ("vehicles", "steps", "frequency", "bits", "edge_rounds", "growth", "edges")
LEVERS = {lever: f"scheduler.hold=[{lever}]" for lever in HELD} | {
    "deadline": "timing=sync",
    "momentum": "cloud_rule.server_momentum=0",
}
CNN = "model=cnn train.lr=0.04 stop.max_rounds=120 train.test_samples=500"
LONGER = {"trials": 30, "tuning_seeds": [100, 101, 102, 103, 104]}
ROADS = {
    "highway": {
        "a rush hour on five edges": "traffic=rush_hour road.edges=5",
        "the SUMO motorway": (
            "traffic=trace traffic.file=examples/motorway/trace.xml.gz traffic.at_end=loop"
        ),
    },
    "city": {
        "twelve edges, 200 m apart": "road.edges=12 road.spacing_m=200",
        "half the fleet, uneven processors": "traffic.vehicles=120 fleet.cpu_spread=0.5",
    },
}


class Case(NamedTuple):
    track: str
    change: str
    method: str
    settings: str


def tuned(track: str, change: str, method: str, overrides: str) -> Case:
    return Case(track, change, method, f"{tracks.track(track).tuned()[method]} {overrides}")


def levers() -> Iterator[Case]:
    for track in OPEN_TRACKS:
        for lever, overrides in LEVERS.items():
            yield tuned(track, lever, "planner_joint", overrides)


def finalists(track: str) -> list[str]:
    table = standings_of(tracks.track(track)).table
    return table["method"][table["runs"] == table["runs"].max()][:FINALISTS].tolist()


def cnn() -> Iterator[Case]:
    for track in OPEN_TRACKS:
        for method in finalists(track):
            yield tuned(track, "cnn", method, CNN)


def elsewhere() -> Iterator[Case]:
    for track, roads in ROADS.items():
        for road, overrides in roads.items():
            edges = settings_on(tracks.track(track), Request.parse(overrides)).road.edges
            yield tuned(track, road, "planner_joint", overrides)
            yield tuned(track, road, "constant", f"{overrides} scheduler.m={edges}")  # still all


def more_trials(track: str, method: str) -> pd.DataFrame:
    search = search_for(tracks.track(track).model_copy(update=LONGER), method)
    return pd.DataFrame(search.trials()).assign(track=track, method=method)


def longer() -> Iterator[Case]:
    path = RESULTS / "league_longer" / "trials.csv"
    if not path.exists():
        searches = [delayed(more_trials)(*pair) for pair in product(OPEN_TRACKS, LEADERS)]
        table = pd.concat(Parallel(usable_cores())(searches))
        table.to_csv(path, index=False, float_format="%.10g")
    for (track, method), trials in pd.read_csv(path).groupby(["track", "method"]):
        yield Case(track, "longer", method, trials.settings[trials.cost.idxmin()])


def played(case: Case, seed: int) -> dict:
    row = run_of(tracks.track(case.track), case.method, case.settings, seed)
    return {"track": case.track, "change": case.change} | row


def main() -> None:
    studies = {study.__name__: study for study in (levers, cnn, elsewhere, longer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--jobs", type=int, default=usable_cores())
    args = parser.parse_args()
    path = RESULTS / f"league_{args.study}" / "runs.csv"
    names = ["track", "change", "method", "seed"]
    path.parent.mkdir(exist_ok=True)
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    done = {tuple(row[name] for name in names) for row in rows}
    cases = list(studies[args.study]())
    jobs = [(c, seed) for seed in range(args.seeds) for c in cases if (*c[:3], seed) not in done]
    pool = Parallel(args.jobs, return_as="generator_unordered")
    for row in pool(delayed(played)(*job) for job in jobs):
        rows.append(row)
        pd.DataFrame(rows).sort_values(names).to_csv(path, index=False, float_format="%.10g")
        print(*(row[name] for name in names), round(row["cost"]), row["stop_reason"], flush=True)


if __name__ == "__main__":
    main()
