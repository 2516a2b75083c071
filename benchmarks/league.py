"""python benchmarks/league.py: makes the league's stored results, and checks them.

`run TRACK` tunes and runs whatever the track's tables lack, so it can be stopped and begun again.
Name methods to run only those, and add --again to drop their stored results first.
`check` plays the first stored run of every method again, and fails if one ends otherwise.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from aptevs_flwr.app.league import playing, tuning
from aptevs_flwr.settings import tracks
from aptevs_flwr.settings.request import Request
from aptevs_flwr.settings.schema import usable_cores

FINALISTS = 3
EXACT, ROUNDING = 1e-8, 1e-2


def stored(path: Path) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=["method", "seed"])
    return pd.read_csv(path)


def store(path: Path, method: str, rows: list[dict]) -> None:
    """In place of the method's earlier rows."""
    kept = stored(path).query("method != @method").to_dict("records")
    if rows or kept:
        table = pd.DataFrame([*kept, *rows]).sort_values("method", kind="stable")
        table.to_csv(path, index=False, float_format="%.10g")
    else:
        path.unlink(missing_ok=True)


def run_of(track: tracks.Track, method: str, settings: str, seed: int) -> dict:
    outcome = playing.played(
        track, playing.settings_on(track, Request.parse(f"{settings} seed={seed}"))
    )
    head = {"method": method, "seed": seed, "version": track.version}
    return head | outcome._asdict() | {"settings": settings}


def search_for(track: tracks.Track, method: str) -> tuning.Tuning:
    own = track.methods[method]
    start = Request.parse(f"{track.shared.start} {own.start}")
    return tuning.Tuning(track, start, Request.parse(own.search))


def heat(track: tracks.Track, method: str) -> tuple[str, list[dict], list[dict]]:
    search = search_for(track, method)
    trials = [{"method": method} | trial._asdict() for trial in search.trials()]
    best = repr(search.best or search.start)
    return method, trials, [run_of(track, method, best, seed) for seed in range(track.heat_seeds)]


def finals(track: tracks.Track, pool: Parallel) -> None:
    """The cheapest methods of the heat, and the cheapest rival, go on to the remaining seeds."""
    runs = stored(track.runs_file)
    heats = runs[runs.seed < track.heat_seeds].groupby("method")
    order = heats.cost.agg(lambda costs: np.log(costs).mean())[heats.sound.all()].sort_values()
    rival = order.index[order.index.isin(track.rivals)][:1]
    for method in order.index[:FINALISTS].union(rival):
        own, settings = runs[runs.method == method], track.tuned()[method]
        missing = sorted(set(range(track.seeds)) - set(own.seed))
        more = pool(delayed(run_of)(track, method, settings, seed) for seed in missing)
        rows = sorted([*own.to_dict("records"), *more], key=lambda row: row["seed"])
        store(track.runs_file, method, rows)


def run(args: argparse.Namespace, pool: Parallel) -> None:
    track = tracks.track(args.track)
    wanted = args.methods or list(track.methods)
    for method in wanted * args.again:
        store(track.runs_file, method, [])
    missing = [name for name in wanted if name not in set(stored(track.runs_file).method)]
    for method, trials, runs in pool(delayed(heat)(track, name) for name in missing):
        store(track.trials_file, method, trials)
        store(track.runs_file, method, runs)
        print(track.name, method, [round(row["cost"]) for row in runs], flush=True)
    if set(stored(track.runs_file).method) >= set(track.methods):
        finals(track, pool)


def staleness(track: tracks.Track, row: dict) -> str | None:
    """Another type of processor rounds otherwise, so there only the first round can be compared."""
    now = run_of(track, row["method"], row["settings"], row["seed"])
    tolerances = {"first_delay_s": EXACT, "first_energy_j": EXACT, "first_loss": ROUNDING}
    if math.isclose(now["first_loss"], row["first_loss"], rel_tol=EXACT):
        tolerances |= dict.fromkeys(("rounds", "cost", "accuracy"), EXACT)
    changed = [key for key in ("version", "data") if now[key] != row[key]]
    changed += [k for k, t in tolerances.items() if not math.isclose(now[k], row[k], rel_tol=t)]
    if not changed:
        return None
    key, method = changed[0], row["method"]
    return (
        f"{method} on {track.name}: {key} was {row[key]}, and is now {now[key]}. Run"
        f" `python benchmarks/league.py run {track.name} {method} --again`"
    )


def check(args: argparse.Namespace, pool: Parallel) -> str | None:
    firsts = [
        (track, row)
        for track in map(tracks.track, tracks.names())
        for row in stored(track.runs_file).drop_duplicates("method").to_dict("records")
    ]
    stale = list(filter(None, pool(delayed(staleness)(*first) for first in firsts)))
    print(f"{len(firsts) - len(stale)} of {len(firsts)} stored runs follow from the code.")
    return "\n".join(stale) or None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=usable_cores())
    commands = parser.add_subparsers(required=True)
    runner = commands.add_parser("run")
    runner.add_argument("track", choices=tracks.names())
    runner.add_argument("methods", nargs="*")
    runner.add_argument("--again", action="store_true")
    runner.set_defaults(action=run)
    commands.add_parser("check").set_defaults(action=check)
    args = parser.parse_args()
    sys.exit(args.action(args, Parallel(args.jobs, return_as="generator_unordered")))


if __name__ == "__main__":
    main()
