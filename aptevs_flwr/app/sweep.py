"""Hydra multiruns: stores each job's settings, and launches what is unfinished."""

import math
import shutil
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

from aptevs_flwr.app import progress, runs, slurm
from aptevs_flwr.app.jobs import (
    checked_settings,
    expand,
    grown,
    identity,
    is_hydras,
    job_names,
    with_sweeper_params,
)
from aptevs_flwr.app.launcher import launch_until_done, launcher_config, showing
from aptevs_flwr.results import folder as files
from aptevs_flwr.results import waiting
from aptevs_flwr.results.folder import RunFolder
from aptevs_flwr.settings import compose, sources
from aptevs_flwr.settings.compose import key_of
from aptevs_flwr.settings.keys import use_of
from aptevs_flwr.settings.schema import Settings, flatten
from aptevs_flwr.settings.uses import Use
from aptevs_flwr.support.errors import InputError, writing_to

STAGING = ".redo"  # where `aptevs redo` runs its jobs


def _add_jobs(
    path: Path, manifest: dict[str, Any], jobs: list[list[str]], settings: list[Settings]
) -> None:
    """The manifest comes last, so an interrupted call leaves the sweep as it was."""
    names = job_names([*manifest["jobs"].values(), *jobs])[len(manifest["jobs"]) :]
    added = dict(zip(names, settings, strict=True))
    files.write_atomically(path / waiting.FILE, waiting.contents_with(path, added))
    listed = manifest["jobs"] | dict(zip(names, jobs, strict=True))
    files.write_document(path / files.SWEEP, manifest | {"jobs": listed})


def manifest_of(
    overrides: Sequence[str], launcher: list[str], config_dir: Path | None
) -> dict[str, Any]:
    places = {"cwd": str(Path.cwd()), "config_dir": config_dir and str(config_dir.resolve())}
    return {"overrides": list(overrides), "launcher": launcher, **places, "jobs": {}}


def read_manifest(path: Path) -> dict[str, Any]:
    return {key: v for key, v in files.read_document(path / files.SWEEP).items() if key != "format"}


def start(overrides: Sequence[str], config_dir: Path | None = None, **marks: Any) -> Path:
    """Check every job's settings, and store them. `resume` then runs them."""
    overrides = with_sweeper_params(overrides)
    launcher = list(filter(is_hydras, overrides))
    jobs = expand([item for item in overrides if not is_hydras(item)], config_dir)
    launcher_config(Path(), launcher, 1)
    settings = checked_settings(jobs, config_dir)
    path = files.new_folder(settings[0].out)
    with files.exclusive(path):
        files.refuse_occupied(path)
        _add_jobs(path, manifest_of(overrides, launcher, config_dir) | marks, jobs, settings)
    return path


def settings_of_jobs(manifest: dict[str, Any], jobs: list[list[str]]) -> list[Settings]:
    """As the sweep now stands: with what its resumes have changed, such as a higher limit."""
    changed = []
    for job in jobs:
        own = set(map(key_of, job)) & set(manifest.get("swept", ()))
        changes = [item for item in manifest.get("changes", []) if key_of(item) not in own]
        changed.append([*(i for i in job if key_of(i) not in map(key_of, changes)), *changes])
    config_dir, began_in = manifest.get("config_dir"), Path(manifest.get("cwd", "."))
    with chdir(began_in if began_in.is_dir() else "."):  # its relative paths began there
        return checked_settings(changed, config_dir and Path(config_dir)) if jobs else []


def finish_swap(path: Path) -> None:
    """Moves a redo's jobs into place once all are whole. It can be interrupted, and repeated."""
    staging = path / STAGING
    if not (staging / files.SWEEP).exists() or "old_to" not in (staged := read_manifest(staging)):
        return
    (path / staged["old_to"]).mkdir(parents=True, exist_ok=True)
    for name in (name for name in staged["jobs"] if (staging / name).exists()):
        if (path / name).exists():
            (path / name).rename(path / staged["old_to"] / name)
        (staging / name).rename(path / name)
    shutil.rmtree(staging)


def _refuse_mixing(path: Path, stored: dict[str, Settings], new: list[Settings]) -> None:
    """New jobs must not join finished ones that used an earlier version of the same code."""
    wanted = {target for job in new for target in _own_code(job).items()}
    checked = set()
    for name, settings in stored.items():
        if not (path / name / files.SUMMARY).exists():
            continue
        summary = files.read_summary(path / name)
        shared = {key for key, _ in wanted & _own_code(settings).items()}
        for entry in summary.get("code", [])[-1:]:
            used = {k: v for k, v in entry["files"].items() if k.partition(".")[0] in shared}
            if used and (mark := repr([_own_code(settings), used])) not in checked:
                checked.add(mark)
                if changed := sources.changed_files(used, sources.code_of(settings.as_dict())):
                    raise InputError(
                        f"{', '.join(changed)} has changed since {name} ran, so new jobs would mix"
                        f" two versions under one name. First run `aptevs redo {path}`"
                    )


def _own_code(settings: Settings) -> dict[str, str | None]:
    return {key: getattr(getattr(settings, key), "factory", None) for key in compose.PLUGIN_GROUPS}


def _typed_value(settings: Settings, key: str) -> str | None:
    """How a job that did not name this key would have."""
    flat = flatten(settings.as_dict())
    if key in flat:
        return flat[key] if isinstance(flat[key], str) else compose.literal(flat[key])
    return flat.get(f"{key}.name") or flat.get(f"{key}.kind") or compose.default_choice(key)


def extend(path: Path, overrides: Sequence[str], config_dir: Path | None = None) -> None:
    """Adds the jobs that these further values make. `resume` then runs them."""
    if not (path / files.SWEEP).exists():
        raise InputError(f"{path} holds no sweep: it has no {files.SWEEP}")
    path, keys = path.resolve(), list(map(key_of, overrides))
    if barred := {"out", "study"} & set(keys):
        raise InputError(f"{min(barred)} cannot be extended")
    with files.exclusive(path):
        finish_swap(path)
        manifest = read_manifest(path)
        stored = {name: RunFolder(path / name).read_settings() for name in manifest["jobs"]}
        for name, job in manifest["jobs"].items():
            missing = (key for key in keys if key not in map(key_of, job))
            job += [
                f"{key}={value}" for key in missing if (value := _typed_value(stored[name], key))
            ]
        if config_dir:
            manifest["config_dir"] = str(config_dir.resolve())
        manifest["swept"] = sorted({*manifest.get("swept", ()), *keys})
        jobs = grown(list(manifest["jobs"].values()), overrides)
        known, new = {identity(job, keys) for job in stored.values()}, dict[str, Any]()
        for job, each in zip(jobs, settings_of_jobs(manifest, jobs), strict=True):
            if identity(each, keys) not in known:
                new.setdefault(identity(each, keys), (job, each))
        settings = [each for _, each in new.values()]
        _refuse_mixing(path, stored, settings)
        _add_jobs(path, manifest, [job for job, _ in new.values()], settings)


def _apply_to_finished(job: Path, changes: list[str]) -> None:
    """One that a lower limit stopped is opened again. One within the new limits takes them."""
    summary, settings = files.read_summary(job), runs.resumed_settings(job, changes)
    stop = settings.stop
    room = {
        "max_rounds": stop.max_rounds - summary["rounds"],
        "time": (stop.max_time_s or math.inf) - summary["delay_s"],
        "energy": (stop.max_energy_j or math.inf) - summary["energy_j"],
    }
    if room.get(summary["stop_reason"], 0) > 0:
        (job / files.SUMMARY).unlink()
    elif all(left >= 0 for reason, left in room.items() if reason != summary["stop_reason"]):
        kept = [c for c in changes if not use_of(key_of(c)) & Use.LIMIT]
        is_within = summary["stop_reason"] not in room
        RunFolder(job).write_settings(settings if is_within else runs.resumed_settings(job, kept))


def _remember(path: Path, manifest: dict[str, Any], changes: list[str]) -> None:
    """For the jobs that are added later. A path must then hold from any folder."""
    latest = {key_of(item): item for item in manifest.get("changes", [])}
    for item in changes:
        is_path = key_of(item) in compose.PATH_KEYS
        key = key_of(item)
        latest[key] = f"{key}={compose.literal(compose.value_of(item))}" if is_path else item
    swept = [key for key in manifest.get("swept", []) if key not in map(key_of, changes)]
    changed = {"changes": list(latest.values()), "swept": swept}
    files.write_document(path / files.SWEEP, manifest | changed)


def resume(path: Path, overrides: Sequence[str] = ()) -> dict[str, str]:
    """Run the unfinished jobs, and those that a lower limit stopped. Returns why any failed."""
    path = path.resolve()
    manifest = read_manifest(path)
    launcher = list(filter(is_hydras, overrides)) or manifest["launcher"]
    changes = [override for override in overrides if not is_hydras(override)]
    jobs, causes = [path / name for name in manifest["jobs"]], dict[str, str]()
    with files.exclusive(path), writing_to(path, f"Mend that and run `aptevs resume {path}`"):
        slurm.cancel_leftovers(path)
        finish_swap(path)
        if changes:
            runs.resumed_settings(jobs[0], changes)  # refuses what cannot change
            _remember(path, manifest, changes)
        for job in jobs:
            (job / files.FAILURE).unlink(missing_ok=True)
            if changes and (job / files.SUMMARY).exists():
                _apply_to_finished(job, changes)
        pending = [job for job in jobs if not (job / files.SUMMARY).exists()]
        progress.console().print(f"{len(pending)} of {len(jobs)} jobs to run, in {path}")
        if pending:
            with showing(pending, len(jobs)):
                causes = launch_until_done(path, pending, launcher, changes)
        if all(map(files.holds_run, jobs)):
            (path / waiting.FILE).unlink(missing_ok=True)
    return {
        job.name: causes.get(job.name) or _stored_cause(job)
        for job in jobs
        if not (job / files.SUMMARY).exists()
    }


def _stored_cause(job: Path) -> str:
    return files.read_failure(job) if (job / files.FAILURE).exists() else "it did not finish"


def failure_text(path: Path, failed: dict[str, str]) -> str:
    name, cause = next(iter(failed.items()))
    remedy = f"`aptevs resume {path}` tries them again"
    return f"jobs failed: {len(failed)}, first {name}: {cause}. {remedy}"
