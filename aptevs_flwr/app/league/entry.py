"""`aptevs league`: runs a user's method on a track's terms and seeds, tuned first if they ask."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from aptevs_flwr.app import progress, sweep
from aptevs_flwr.app.jobs import expand
from aptevs_flwr.app.league import terms
from aptevs_flwr.results import folder as files
from aptevs_flwr.results.spreadsheets import table_text
from aptevs_flwr.settings import tracks
from aptevs_flwr.settings.ranges import Interval
from aptevs_flwr.settings.request import Request
from aptevs_flwr.settings.tracks import Track
from aptevs_flwr.support.errors import InputError, RunError

TRIALS = "trials.csv"


def _tuned(
    track: Track, start: Request, search: Request, config_dir: Path | None
) -> tuple[Request, pd.DataFrame]:
    from aptevs_flwr.app.league.tuning import Tuning

    tuning = Tuning(track, start, search, config_dir)
    trials = []
    for trial in tuning.trials():
        trials.append(trial)
        line = f"Trial {len(trials)} of {track.trials}: cost {trial.cost:.0f}. {trial.note}"
        progress.console().print(line, markup=False)
    if not tuning.best:
        raise RunError(f"no trial could be ranked; the first ended with {trials[0].note}")
    progress.console().print(f"The best is {tuning.best}", markup=False)
    return tuning.best, pd.DataFrame(trials)


def enter(
    name: str, request: Request, search: Sequence[str] | None, config_dir: Path | None
) -> Path:
    """Writes the sweep's folder, for `sweep.resume` to run. `search` may be empty, or None."""
    track = tracks.track(name)
    given, launcher = request.split()
    if "study" in given:
        raise InputError("study names a grid, and cannot enter the league")
    if "seed" in given:
        raise InputError(f"seed is the same for all of the track {name}")
    entries = expand(given, config_dir)
    for entry in entries:
        terms.check_entry(track, entry, config_dir)
    trials = None
    if search is not None:
        if len(entries) > 1:
            raise InputError("--tune takes one method; write its ranges after --tune")
        if given.get("out"):
            files.refuse_occupied(Path(given["out"]))
        best, trials = _tuned(track, given.without("out"), Request.parse(search), config_dir)
        given = best | given.where("out".__eq__)
    seeds = Interval(low=0, high=track.seeds - 1, is_whole=True)
    jobs = track.request | {"seed": seeds} | given | launcher
    path = sweep.start(jobs, config_dir, league={"track": name, "version": track.version})
    if trials is not None:
        cells = trials.assign(note=trials["note"].map(files.as_cell))
        files.write_atomically(path / TRIALS, table_text(cells, index=False).encode())
    return path
