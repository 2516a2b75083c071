"""Sees a sweep's jobs through Slurm: they end with the driver, and one that is lost is reported.

Hydra's launcher only submits them. It would wait for ever for a job that was cancelled in the
queue, and crash on one that was cancelled at work.
"""

import getpass
import json
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

from aptevs_flwr.results import folder as files
from aptevs_flwr.settings.hydra import as_returned
from aptevs_flwr.support.errors import RunError
from aptevs_flwr.support.interrupts import deferred_interrupts

LAUNCHER = "submitit_slurm"
_SUBMITTED = ".slurm.json"  # in a sweep's folder, while its jobs may be in the queue
_LONGEST_PAUSE_S = 10
_PATIENCE_S = 120  # Slurm gives a cancelled job 30 s by default
_GRACE_S = 5

# Hears a lost job's place among those submitted, and the cause. Returns that job's result.
Lost = Callable[[int, str], Any]


def job_name(sweep: Path) -> str:
    return "aptevs-" + re.sub(r"[^\w.-]+", "_", sweep.name, flags=re.ASCII)


def _queued() -> dict[str, str] | None:
    """The name of each of the user's jobs, by its id; None while Slurm does not answer."""
    line = ["squeue", "--noheader", "--array", "--format=%i %j", f"--user={getpass.getuser()}"]
    done = subprocess.run(line, capture_output=True, text=True, start_new_session=True)
    if done.returncode:
        return None
    pairs = (row.strip().partition(" ") for row in done.stdout.splitlines())
    return {job: name for job, _, name in pairs}


def cancel_leftovers(sweep: Path) -> None:
    """Ends what an earlier driver left in the queue, and waits until it has let its folders go."""
    record = sweep / _SUBMITTED
    if not record.exists():
        return
    submitted = json.loads(record.read_text("utf-8"))
    began_s = time.monotonic()
    with suppress(FileNotFoundError):  # the folder has moved to a machine without Slurm
        while (waited_s := time.monotonic() - began_s) < _PATIENCE_S:
            queued = _queued()
            if queued is not None:
                # By name too, since Slurm gives an id out again.
                own = [job for job, name in submitted.items() if queued.get(job) == name]
                if not own:
                    break
                subprocess.run(["scancel", *own], capture_output=True, start_new_session=True)
            time.sleep(0.5 if waited_s < _GRACE_S else 2)
        else:
            raise RunError(f"Slurm does not end the jobs of {sweep}; see `squeue --me`")
    record.unlink()


class _Ended:
    """A job as Hydra's launcher asks it for its result."""

    def __init__(self, result: Any) -> None:
        self.result = result

    def results(self) -> list[Any]:
        return [self.result]


def _ended(job: Any, place: int, lost: Lost) -> _Ended:
    from submitit.core.utils import FailedJobError, UncompletedJobError

    # Slurm may know of the end before a shared file system shows the result.
    deadline = time.monotonic() + _GRACE_S * job.paths.stdout.exists()
    while not job.paths.result_pickle.exists() and time.monotonic() < deadline:
        time.sleep(0.2)
    if job.paths.result_pickle.exists():
        with suppress(FailedJobError, UncompletedJobError):
            return _Ended(job.results()[0])
    cause = f"Slurm job {job.job_id} was cancelled, or ran out of time or memory"
    if job.paths.stderr.exists():
        cause += f" (its log is {job.paths.stderr})"
    return _Ended(as_returned(lost(place, cause)))


def _awaited(jobs: list[Any], lost: Lost) -> list[_Ended]:
    ended: dict[int, _Ended] = {}
    pause_s = 1.0
    while len(ended) < len(jobs):
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.1, _LONGEST_PAUSE_S)
        queued = _queued()
        if queued is None:
            continue
        for place, job in enumerate(jobs):
            if place not in ended and job.job_id not in queued:
                ended[place] = _ended(job, place, lost)
    return [ended[place] for place in range(len(jobs))]


@contextmanager
def _stopped_like_ctrl_c() -> Iterator[None]:
    """By a kill or a closed terminal, unless `nohup` has ruled that out."""
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGHUP) if in_main else ()
    unhandled = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def watching(sweep: Path, name: str, lost: Lost) -> Iterator[None]:
    """Around Hydra's launcher, whose jobs have this name. However it is left, none stays."""
    from submitit import AutoExecutor
    from submitit.core.utils import FailedJobError

    submit = AutoExecutor.map_array

    def submitted_and_awaited(executor: Any, *arguments: Any) -> list[_Ended]:
        try:
            with deferred_interrupts():  # or jobs could be in the queue, and not on record
                jobs = submit(executor, *arguments)
                record = json.dumps({job.job_id: name for job in jobs})
                files.write_atomically(sweep / _SUBMITTED, record.encode())
        except FailedJobError as error:
            raise RunError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from None
        return _awaited(jobs, lost)

    with (
        _stopped_like_ctrl_c(),
        mock.patch.object(AutoExecutor, "map_array", submitted_and_awaited),
    ):
        try:
            yield
        finally:
            cancel_leftovers(sweep)


def end_on_cancel() -> None:
    """In a job. Submitit ignores SIGTERM, and a run's folder is safe at any moment."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
