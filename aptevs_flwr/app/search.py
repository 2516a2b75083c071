"""Sweeps whose jobs a Hydra sweeper, such as Optuna's, chooses as it goes."""

import json
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext

from aptevs_flwr.app import progress, runs, slurm
from aptevs_flwr.app.jobs import DEFAULTS, is_hydras, with_sweeper_params
from aptevs_flwr.app.launcher import launcher_config
from aptevs_flwr.app.sweep import manifest_of
from aptevs_flwr.results import folder as files
from aptevs_flwr.runtimes.progress import RunProgress
from aptevs_flwr.settings import compose, keys
from aptevs_flwr.settings.compose import key_of
from aptevs_flwr.settings.files import with_method
from aptevs_flwr.settings.schema import Settings, usable_cores
from aptevs_flwr.settings.uses import Use
from aptevs_flwr.support.errors import InputError, RunError, describe

_TYPED = ".overrides.json"


def is_search(overrides: Sequence[str]) -> bool:
    return any(
        key_of(item) == "hydra/sweeper" and item != "hydra/sweeper=basic" for item in overrides
    )


def _refuse_unfair(space: list[str], base: Settings) -> None:
    """A search compares costs, so it must not find the cheapest terms or the luckiest seed."""
    for key in map(key_of, space):
        use = Use.SCENARIO if key == "scenario" else keys.use_of(key)
        if key in ("prices", "size") or use & (Use.TERMS | Use.SEED):
            raise InputError(
                f"{key} cannot be searched, since costs under its values are not comparable;"
                " run a search for each value"
            )
        if use & Use.SCENARIO and not base.cost.beta:
            raise InputError(f"{key} changes the prices; to search it, fix them with cost.beta")


def _check_terms(settings: Settings, terms: dict[str, Any]) -> None:
    if key := keys.first_difference(terms, keys.part_of(settings.as_dict(), Use.TERMS)):
        raise InputError(f"it changes {key}, so its cost is not comparable")


def _trial(
    path: Path, fixed: list[str], terms: dict[str, Any], config_dir: Path | None, config: Any
) -> float:
    """Runs in a launcher's worker. A trial that cannot be ranked is infinitely dear."""
    chosen = [item.lstrip("+") for item in HydraConfig.get().overrides.task]
    job = [*fixed, *(item for item in chosen if key_of(item) not in map(key_of, fixed))]
    folder = path / str(HydraConfig.get().job.num)
    folder.mkdir(exist_ok=True)
    (folder / _TYPED).write_text(json.dumps(job))
    try:
        settings = compose.compose([*DEFAULTS, *with_method(job, config_dir)], config_dir)
        files.RunFolder(folder).write_settings(settings)
        _check_terms(settings, terms)
        runs.resume(folder, [], RunProgress())
    except (InputError, RunError) as error:
        files.write_failure(folder, describe(error))
        progress.console().print(f"Trial {folder.name} failed: {error}")
        return math.inf
    summary = files.read_summary(folder)
    is_sound = summary["stop_reason"] == "target" and not summary["flags"]
    return summary["cost"] if is_sound else math.inf


def _lost_trial(place: int, cause: str) -> float:
    progress.console().print(f"A trial failed: {cause}")
    return math.inf


def search(overrides: Sequence[str], config_dir: Path | None) -> Path:
    overrides = with_sweeper_params(overrides)
    hydras, given = (
        [o for o in overrides if is_hydras(o)],
        [o for o in overrides if not is_hydras(o)],
    )
    if "study" in map(key_of, given):
        raise InputError("study names a grid, and cannot go with hydra/sweeper")
    space = [item for item in given if compose.is_swept(item)]
    fixed = [item for item in given if item not in space]
    base = compose.compose([*DEFAULTS, *with_method(fixed, config_dir)], config_dir)
    _refuse_unfair(space, base)
    terms = keys.part_of(base.as_dict(), Use.TERMS)
    launcher_config(Path(), hydras, 1)
    path = files.new_folder(base.out)
    # Trials are composed by us; Hydra must only accept the keys.
    arguments = [
        item if key_of(item) in compose.GROUPS else "++" + item.lstrip("+") for item in space
    ]
    config = launcher_config(path, [*hydras, *arguments], usable_cores(), "${hydra.job.num}")
    context = HydraContext(compose.loader(config_dir), Callbacks(config))
    cluster: AbstractContextManager[None] = nullcontext()
    if slurm.LAUNCHER in hydras:
        cluster = slurm.watching(path, config.hydra.launcher.name, _lost_trial)
    with files.exclusive(path), cluster:
        try:
            trial = partial(_trial, path, fixed, terms, config_dir)
            sweeper = Plugins.instance().instantiate_sweeper(
                hydra_context=context, task_function=trial, config=config
            )
            with compose.worded_errors():
                sweeper.sweep(arguments)
        finally:
            typed = {
                file.parent.name: json.loads(file.read_text())
                for file in sorted(path.glob(f"*/{_TYPED}"))
            }
            launcher = [item for item in hydras if "sweeper" not in key_of(item)]
            files.write_document(
                path / files.SWEEP, manifest_of(overrides, launcher, config_dir) | {"jobs": typed}
            )
    return path
