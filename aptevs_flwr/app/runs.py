"""Starting and resuming one run. Nothing heavy is imported until the settings have passed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from aptevs_flwr.app.ahead import reference_meanwhile
from aptevs_flwr.results import fingerprints
from aptevs_flwr.results import folder as files
from aptevs_flwr.results.folder import RunFolder
from aptevs_flwr.runtimes.processes import supervisor
from aptevs_flwr.runtimes.progress import RunProgress
from aptevs_flwr.settings import keys
from aptevs_flwr.settings.base import flatten
from aptevs_flwr.settings.choices import PLUGIN_GROUPS
from aptevs_flwr.settings.compose import compose, composer
from aptevs_flwr.settings.request import NOTHING, Request
from aptevs_flwr.settings.schema import Settings, usable_cores
from aptevs_flwr.settings.uses import KINDS, Use
from aptevs_flwr.support.errors import InputError

_MAX_EDGE_PROCESSES = 64
# The uses of the keys whose plug-ins each runtime builds in another process.
_ELSEWHERE = {"local": Use(0), "ray": Use.REMOTE, "processes": KINDS}


def check_machine(settings: Settings) -> None:
    runtime = settings.runtime
    cores = usable_cores()
    # Two always pass, so that a one-core machine can still show that the count changes nothing.
    if not runtime.address and settings.workers > max(cores, 2):
        raise InputError(f"runtime.workers={runtime.workers}: this machine has {cores} cores")
    if runtime.kind == "processes" and settings.edge_count > _MAX_EDGE_PROCESSES:
        raise InputError(f"road.edges: runtime=processes starts at most {_MAX_EDGE_PROCESSES}")
    for key in sorted(key for key in PLUGIN_GROUPS if keys.use_of(key) & _ELSEWHERE[runtime.kind]):
        if (getattr(getattr(settings, key), "factory", None) or "").startswith("__main__"):
            raise InputError(
                f"{key}: other processes cannot import from a script or notebook; move it to a"
                " module, or use runtime=local"
            )
    check_inputs_exist(settings)


def check_inputs_exist(settings: Settings) -> None:
    for key, path in keys.part_of(settings.as_dict(), Use.PATH).items():
        # A warm start is read once, and then lives in the checkpoint.
        if path and key not in ("out", "scheduler.warm_start") and not Path(path).exists():
            raise InputError(f"{key}: {path} does not exist; if it has moved, give {key}=NEW")


def _checked(settings: Settings, path: Path | None) -> Callable[[Path, RunProgress], None]:
    """Refuses bad input, and returns what then plays the run. `path` holds its earlier rounds."""
    check_machine(settings)
    if settings.runtime.kind == "processes":
        supervisor.check(settings, path)
        return partial(supervisor.continue_run, settings)
    with reference_meanwhile(settings):
        from aptevs_flwr.runtimes import launch

    return partial(launch.run, launch.prepare(settings), settings)


def without_launcher(request: Request, tell: Callable[[str], None]) -> Request:
    """For a single run, whose file or dict may serve sweeps too."""
    own, hydras = request.split()
    if hydras:
        tell(f"Without effect, since this is no sweep: {', '.join(hydras)}")
    return own


def start(settings: Settings, progress: RunProgress) -> Path:
    if settings.out:
        files.refuse_occupied(Path(settings.out))
    play = _checked(settings, None)
    path = files.new_folder(settings.out)
    with files.exclusive(path):
        files.refuse_occupied(path)
        play(path, progress)
    progress.show_summary(path)
    return path


def resumed_settings(path: Path, changes: Request) -> Settings:
    """The stored settings of the run in `path`, with these changes."""
    if not (path / files.CONFIG).exists() and not RunFolder(path).is_waiting:
        raise InputError(f"{path} holds no run: it has no {files.CONFIG}")
    return with_changes(RunFolder(path).read_settings(), changes)


def with_changes(settings: Settings, changes: Request) -> Settings:
    """Refuses any that a resumed run may not make."""
    stored = flatten(settings.as_dict())
    for key in changes:
        if not keys.may_change(key):
            allowed = filter(keys.may_change, keys.declared_as(KINDS))
            raise InputError(
                f"{key} cannot change in a resumed run; these can: {', '.join(allowed)}"
            )
        if keys.use_of(key) & Use.PATH and key != "data_dir" and not stored.get(key):
            raise InputError(f"{key}: this run has no such file to move")
    return composer().replaced(settings, changes) if changes else settings


def resume(path: Path, changes: Request, progress: RunProgress) -> None:
    """Plays the run in `path` on from its last finished round."""
    settings = resumed_settings(path, changes)
    RunFolder(path).create()
    with files.exclusive(path):
        if changes or not (path / files.SUMMARY).exists():
            RunFolder(path).read_checkpoint()
            _checked(settings, path)(path, progress)
    for file in fingerprints.edited_since(settings.as_dict(), files.read_summary(path)):
        progress.show_note(
            f"{file} has changed since this run ran, so these are the earlier code's results."
            f" `aptevs run --config {path / files.CONFIG}` runs the new code"
        )
    progress.show_summary(path)


def settings_to_continue(request: Request) -> Settings:
    """For a cloud that is started again with the same command: it continues the run in `out`."""
    settings = compose(request)
    if not settings.out or not Path(settings.out, files.CONFIG).exists():
        return settings
    stored = RunFolder(Path(settings.out)).read_settings()
    if request.keys() <= {"out", "runtime"}:
        return stored
    before = flatten(stored.as_dict())
    now = flatten(settings.as_dict())
    # These keys were unknown to the release that stored the run.
    unknown = flatten(compose(NOTHING).as_dict()).keys() - before.keys()
    if key := fingerprints.changed_key(dict.fromkeys(now.keys() - unknown) | before, now):
        raise InputError(f"out: {settings.out} holds a run with another {key}")
    return stored.replace({key: now[key] for key in now if keys.may_change(key)})


def folder_to_continue(settings: Settings) -> Path:
    if settings.out and Path(settings.out, files.CONFIG).exists():
        return Path(settings.out)
    return files.new_folder(settings.out)
