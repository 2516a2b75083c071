"""Ranks an entry among a track's stored runs."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aptevs_flwr.app.league import terms
from aptevs_flwr.results import folder as files
from aptevs_flwr.results.figures import style
from aptevs_flwr.results.figures.league import Standings, league_figure
from aptevs_flwr.results.loading import Run, Sweep, read_folder
from aptevs_flwr.results.spreadsheets import table_text
from aptevs_flwr.results.statistics import difference, league_table
from aptevs_flwr.settings import tracks
from aptevs_flwr.settings.tracks import Track
from aptevs_flwr.support.errors import InputError

_SHOWN = {
    "method": "method",
    "runs": "runs",
    "missed": "missed",
    "cost": "cost",
    "change_percent": "cost %",
    "low_percent": "from",
    "high_percent": "to",
    "delay_percent": "time %",
    "energy_percent": "energy %",
}


def stored_runs(track: Track) -> pd.DataFrame:
    runs = pd.read_csv(track.runs_file).assign(scenario=track.name)
    if set(runs["version"]) != {track.version}:
        raise InputError(f"{track.runs_file} is not of version {track.version} of its track")
    return runs


def cheapest(runs: pd.DataFrame) -> str:
    """Of the methods that can be ranked and that have run the most seeds."""
    sound = runs[runs.groupby("method")["sound"].transform("all")]
    counts = sound.groupby("method")["seed"].transform("size")
    finalists = sound[counts == counts.max()]
    return str(np.log(finalists["cost"]).groupby(finalists["method"]).mean().idxmin())


def standings_of(track: Track, entered: pd.DataFrame | None = None) -> Standings:
    """The entered methods are marked, or without any, ours."""
    stored = stored_runs(track)
    rival = cheapest(stored[stored["method"].isin(track.rivals)])
    marked = set(track.methods) - set(track.rivals) if entered is None else set(entered["method"])
    table = league_table(pd.concat([stored, entered], ignore_index=True), rival)
    return Standings(title=track.title, table=table, rival=rival, marked=marked)


def _breach(track: Track, run: Run, data: str) -> str | None:
    """A run may have been extended or resumed on other terms since it was entered."""
    try:
        terms.check(track, run.settings)
    except InputError as error:
        return str(error)
    if terms.data_mark(run.summary["inputs"]) != data:
        return "its data are not the track's"
    decisions = pd.read_csv(run.path / files.DECISIONS, dtype={"seats": str})
    rounds = zip(run.rounds["edges"], decisions["seats"], decisions["edge_rounds"], strict=False)
    configured = run.settings["train"]["edge_rounds"]
    if track.papers_levers and not all(
        terms.keeps_to_m_and_n(configured, *each) for each in rounds
    ):
        return f"on the track {track.name}, a round takes the first M edges, one N and nothing else"
    return None


def _entered(track: Track, sweep: Sweep, stored: pd.DataFrame) -> pd.DataFrame:
    attempts = sweep.attempts[sweep.attempts["seed"] < track.seeds]
    for name in attempts.index.intersection(list(sweep.runs)):
        if breach := _breach(track, sweep.runs[name], stored["data"].iloc[0]):
            raise InputError(f"{name} cannot be ranked: {breach}")
    if (attempts.groupby("method")["seed"].nunique() < track.seeds).any():
        raise InputError(f"an entry is ranked on all of the seeds from 0 to {track.seeds - 1}")
    names = attempts["method"]
    names = names.where(~names.isin(stored["method"]), names + " (yours)")
    return attempts.assign(method=names, scenario=track.name)


def _verdict(runs: pd.DataFrame, method: str, leader: str) -> str:
    row = difference(runs, method, leader) or {}
    if "change_percent" not in row:
        return f"{method} is not ranked: {row.get('verdict')}."
    return (
        f"Against the leader, {leader}, {method} costs {row['change_percent']:+.0f}%"
        f" ({row['low_percent']:+.0f} to {row['high_percent']:+.0f}): {row['verdict']}."
    )


def standings(path: Path, mark: Any) -> str:
    """Writes league.csv and league.png, and returns the table as text. `mark` is the manifest's."""
    track = tracks.track(mark["track"]) if isinstance(mark, dict) else None
    if not track or mark["version"] != track.version:
        return "This entry was made on other terms than today's league, and is not ranked again."
    assert isinstance(sweep := read_folder(path), Sweep)
    stored = stored_runs(track)
    entered = _entered(track, sweep, stored)
    found = standings_of(track, entered)
    cells = found.table.assign(method=found.table["method"].map(files.as_cell))
    files.write_atomically(
        path / "league.csv", table_text(cells, index=False, float_format="%.4g").encode()
    )
    with style.styled():
        league_figure([found]).savefig(path / "league.png")
    shown = found.table[list(_SHOWN)].rename(columns=_SHOWN)
    runs = pd.concat([stored, entered], ignore_index=True)
    leader = cheapest(stored)
    return "\n".join(
        [
            f"\n{track.title} (track {track.name}, version {track.version})",
            shown.to_string(index=False, float_format="%.0f", na_rep=""),
            f"Percentages are against {found.rival}, the best rival, and lower is better.",
            *(_verdict(runs, method, leader) for method in sorted(found.marked)),
            f"Figure: {path / 'league.png'}",
        ]
    )
