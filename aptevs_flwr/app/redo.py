"""`aptevs redo`: runs some of a sweep's jobs again, beside the old ones, and then swaps them in."""

import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from aptevs_flwr.app import sweep
from aptevs_flwr.app.manifest import Manifest
from aptevs_flwr.results import fingerprints
from aptevs_flwr.results import folder as files
from aptevs_flwr.results.folder import RunFolder
from aptevs_flwr.settings import sources
from aptevs_flwr.settings.base import flatten
from aptevs_flwr.settings.choices import value_of
from aptevs_flwr.settings.request import Request
from aptevs_flwr.settings.schema import Settings
from aptevs_flwr.support.errors import InputError, RunError

REPLACED = ".replaced"


def _has_value(job: Request, settings: Settings, key: str, value: Any) -> bool:
    target = flatten(settings.as_dict()).get(f"{key}._target_")
    own = value_of(settings, key)
    return value in (job.get(key, own), own, target or ())


def _is_stale(job: Path, settings: Settings) -> bool:
    if not (job / files.SUMMARY).exists():
        return False
    return bool(fingerprints.edited_since(settings.as_dict(), files.read_summary(job)))


def _chosen(path: Path, listed: dict[str, Request], filters: Request) -> list[str]:
    """Each filter must hold, with any of its values. Without one, the jobs whose code changed."""
    stored = {name: RunFolder(path / name).read_settings() for name in listed}
    if not filters:
        if not (names := [name for name in listed if _is_stale(path / name, stored[name])]):
            raise InputError(f"no code of {path} has changed; name the jobs, as in seed=3")
        return names
    combinations = filters.grid()
    names = [
        name
        for name in listed
        if any(
            all(_has_value(listed[name], stored[name], *pair) for pair in wanted.items())
            for wanted in combinations
        )
    ]
    if not names:
        raise InputError(f"no job of {path} has {' and '.join(filters.words())}")
    return names


def _stage(path: Path, manifest: Manifest, names: list[str]) -> None:
    """What an interrupted redo has finished is kept, if it was of the same jobs and code."""
    staging = path / sweep.STAGING
    jobs = {name: manifest.jobs[name] for name in names}
    if manifest.config_dir:  # a method's own file may have been edited too
        settings = sweep.settings_of_jobs(manifest, list(jobs.values()))
    else:
        settings = [RunFolder(path / name).read_settings() for name in names]
    fresh = [job.as_dict() | {"out": None} for job in settings]
    staged = replace(manifest, jobs=jobs, made_of=[[job, sources.code_of(job)] for job in fresh])
    if (staging / files.SWEEP).exists() and Manifest.read(staging) == staged:
        return
    shutil.rmtree(staging, ignore_errors=True)
    for name, job in zip(names, settings, strict=True):
        (staging / name).mkdir(parents=True)
        RunFolder(staging / name).write_settings(job)
    staged.write(staging)


def redo(path: Path, request: Request) -> Path:
    """Returns the folder that now holds the old results."""
    if not (path / files.SWEEP).exists():
        raise InputError(
            f"{path} holds no sweep. One run is repeated with `aptevs run --config"
            f" {path / files.CONFIG}`"
        )
    path = path.resolve()
    filters, launcher = request.split()
    with files.exclusive(path):
        sweep.finish_swap(path)
        manifest = Manifest.read(path)
        _stage(path, manifest, _chosen(path, manifest.jobs, filters))
        if failed := sweep.resume(path / sweep.STAGING, launcher):
            name, cause = next(iter(failed.items()))
            raise RunError(
                f"jobs failed: {len(failed)}, first {name}: {cause}. The old results stand; mend"
                " that and run the same command again"
            )
        kept = Path(REPLACED, time.strftime("%Y-%m-%d_%H-%M-%S"))
        while (path / kept).exists():
            kept = kept.with_name(kept.name + "_")
        replace(Manifest.read(path / sweep.STAGING), old_to=str(kept)).write(path / sweep.STAGING)
        sweep.finish_swap(path)
    return path / kept
