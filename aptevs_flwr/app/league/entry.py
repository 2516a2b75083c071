"""`aptevs league`: runs a user's method on a track's terms and seeds, tuned first if they ask."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from aptevs_flwr.app import progress, sweep
from aptevs_flwr.app.jobs import DEFAULTS, expand, is_hydras, with_sweeper_params
from aptevs_flwr.app.league import terms
from aptevs_flwr.results import folder as files
from aptevs_flwr.results.spreadsheets import table_text
from aptevs_flwr.settings import tracks
from aptevs_flwr.settings.compose import key_of
from aptevs_flwr.settings.files import with_method
from aptevs_flwr.settings.quick import Composer
from aptevs_flwr.settings.tracks import Track
from aptevs_flwr.support.errors import InputError, RunError

TRIALS = "trials.csv"


def _tuned(
    track: Track, start: list[str], search: Sequence[str], config_dir: Path | None
) -> tuple[list[str], pd.DataFrame]:
    from aptevs_flwr.app.league.tuning import Tuning

    tuning, trials = Tuning(track, start, search, config_dir), []
    for trial in tuning.trials():
        trials.append(trial)
        line = f"Trial {len(trials)} of {track.trials}: cost {trial.cost:.0f}. {trial.note}"
        progress.console().print(line, markup=False)
    if not tuning.best:
        raise RunError(f"no trial could be ranked; the first ended with {trials[0].note}")
    progress.console().print(f"The best is {' '.join(tuning.best)}", markup=False)
    return tuning.best, pd.DataFrame(trials)


def enter(
    name: str, overrides: Sequence[str], search: Sequence[str] | None, config_dir: Path | None
) -> Path:
    """Writes the sweep's folder, for `sweep.resume` to run. `search` may be empty, or None."""
    track, overrides = tracks.track(name), with_sweeper_params(overrides)
    given = [item for item in overrides if not is_hydras(item)]
    if "study" in map(key_of, given):
        raise InputError("study names a grid, and cannot enter the league")
    if "seed" in map(key_of, given):
        raise InputError(f"seed is the same for all of the track {name}")
    entries = [with_method(entry, config_dir) for entry in expand(given, config_dir)]
    composer, common = Composer(config_dir), track.terms.split()
    composed = [composer([*DEFAULTS, *common, *entry]) for entry in entries]
    terms.check(track, [settings.as_dict() for settings in composed])
    terms.check_alone(track, [composer(entry).as_dict() for entry in entries])
    trials = None
    if search is not None:
        if len(entries) > 1:
            raise InputError("--tune takes one method; write its ranges after --tune")
        if composed[0].out:
            files.refuse_occupied(Path(composed[0].out))
        out = [item for item in given if key_of(item) == "out"]
        best, trials = _tuned(track, [i for i in given if i not in out], search, config_dir)
        given = [*best, *out]
    jobs = [*common, f"seed=range({track.seeds})", *given, *filter(is_hydras, overrides)]
    path = sweep.start(jobs, config_dir, league={"track": name, "version": track.version})
    if trials is not None:
        cells = trials.assign(note=trials["note"].map(files.as_cell))
        files.write_atomically(path / TRIALS, table_text(cells, index=False).encode())
    return path
