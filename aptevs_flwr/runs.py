"""Starting and resuming one run. Nothing heavy is imported until the settings have passed."""

from collections.abc import Sequence
from pathlib import Path

from aptevs_flwr.compose import compose, flatten, key_of
from aptevs_flwr.config import Settings, TraceTraffic, usable_cores
from aptevs_flwr.errors import InputError
from aptevs_flwr.progress import RunProgress
from aptevs_flwr.results import folder as files
from aptevs_flwr.results.folder import RunFolder

# Keys that leave the finished rounds as they would have been.
_RESUMABLE = ("stop.max_rounds", "data_dir", "code_dirs", "device", "traffic.at_end")


def check_machine(settings: Settings) -> None:
    runtime, cores = settings.runtime, usable_cores()
    # Two always pass, so that a one-core machine can still show that the count changes nothing.
    if not runtime.address and settings.workers > max(cores, 2):
        raise InputError(f"runtime.workers={runtime.workers}: this machine has {cores} cores")
    named = {"data_dir": settings.data_dir, "task.path": settings.task.path}
    if isinstance(settings.traffic, TraceTraffic):
        named["traffic.file"] = settings.traffic.file
    for key, path in named.items():
        if path and not Path(path).exists():
            raise InputError(f"{key}: {path} does not exist")


def start(settings: Settings, progress: RunProgress) -> Path:
    check_machine(settings)
    if settings.out:
        files.refuse_occupied(Path(settings.out))
    from aptevs_flwr.runtimes import launch

    return launch.start(launch.prepare(settings), settings, progress, launch.player(settings))


def resumed_settings(path: Path, overrides: Sequence[str]) -> Settings:
    if not (path / files.CONFIG).exists():
        raise InputError(f"{path} holds no run: it has no {files.CONFIG}")
    settings = RunFolder(path).read_settings()
    if not overrides:
        return settings
    keys = [{"runtime": "runtime.kind"}.get(key, key) for key in map(key_of, overrides)]
    for key in keys:
        if key not in _RESUMABLE and not key.startswith("runtime."):
            allowed = ", ".join(["runtime", *_RESUMABLE])
            raise InputError(f"{key} cannot change in a resumed run; these can: {allowed}")
    trace = ["traffic=trace", "traffic.file=."] * isinstance(settings.traffic, TraceTraffic)
    given = flatten(compose([*trace, *overrides]).as_dict())
    leaves_cluster = {"runtime.address": None} if "runtime.kind" in keys else {}
    return settings.changed(leaves_cluster | {key: given[key] for key in keys})


def resume(path: Path, overrides: Sequence[str], progress: RunProgress) -> None:
    settings = resumed_settings(path, overrides)
    with files.exclusive(path):
        if (path / files.SUMMARY).exists() and not overrides:
            return
        check_machine(settings)
        RunFolder(path).read_checkpoint()
        from aptevs_flwr.runtimes import launch

        launch.carry_on(launch.prepare(settings), settings, path, progress, launch.player(settings))
