"""The two errors that users see without a traceback."""

import errno
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.ENOTDIR)


class InputError(ValueError):
    """A setting or a file that cannot be used. Exit status 2."""


class RunError(RuntimeError):
    """A run that could not go on. Exit status 1."""


def describe(error: BaseException) -> str:
    """One line: the cause and, unless we worded it ourselves, where it was raised."""
    if isinstance(error, InputError | RunError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    # The last frame outside the libraries, and outside ours, is the one that a user can act on.
    own = [f for f in frames if "site-packages" not in f.filename and f.filename[0] != "<"]
    of_user = [frame for frame in own if not Path(frame.filename).is_relative_to(_PACKAGE)]
    places = [f" ({Path(f.filename).name}, line {f.lineno})" for f in of_user or own or frames]
    return f"{type(error).__name__}: {error}{''.join(places[-1:])}"


def raised_by_user(error: BaseException) -> bool:
    """Whether a user's own code raised it, or called the library that did, rather than Flower's."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").partition(".")[0] in ("flwr", "aptevs_flwr"):
            return False
        if "site-packages" not in frame.f_code.co_filename:
            return True
    return False


@contextmanager
def blame(part: str) -> Iterator[None]:
    """Turn any failure of pluggable code into a RunError that names it."""
    try:
        yield
    except (InputError, RunError):
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"{part} failed: {describe(error)}") from error


@contextmanager
def writing_to(path: Path, remedy: str) -> Iterator[None]:
    """Words a full or read-only disk."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        raise RunError(f"cannot write to {path}: {error.strerror}. {remedy}") from None
