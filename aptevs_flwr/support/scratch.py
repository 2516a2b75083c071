"""Temporary folders that do not outlive their run, even if it is killed."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = "aptevs-"
_MARK = ".in-use"


def _remove_abandoned(parent: Path) -> None:
    for mark in parent.glob(f"{_PREFIX}*/{_MARK}"):
        with suppress(OSError):  # which includes a lock that is held
            if mark.parent.lstat().st_uid == os.getuid():
                with FileLock(mark.parent / ".lock", timeout=0):
                    shutil.rmtree(mark.parent)


@contextmanager
def folder(parent: str | None = None) -> Iterator[Path]:
    """Private to the user. Making one removes those whose process has died."""
    _remove_abandoned(Path(parent or tempfile.gettempdir()))
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as name,
        FileLock(Path(name, ".lock")),
    ):
        Path(name, _MARK).touch()  # only now may another process try the lock
        yield Path(name)
