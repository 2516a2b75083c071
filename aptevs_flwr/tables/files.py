"""Opens a user's file within limits, and words whatever goes wrong with it."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from aptevs_flwr.support.errors import InputError

MAX_LINE_LENGTH = 1_000_000
UNDERSTOOD = "Read "


class OtherKind(ValueError):
    """The file lacks what any of its kind has, so it may well be of another."""


def _too_large(limit: int) -> ValueError:
    size = f"{limit / 1e9:g} GB" if limit >= 1e9 else f"{limit / 1e6:g} MB"
    return ValueError(f"it is larger than {size}, the limit")


class _Limited(io.RawIOBase):
    """Stops a file that unpacks past the limit and, if it has lines, one that never ends."""

    def __init__(self, file: IO[bytes], limit: int, has_lines: bool) -> None:
        self.file = file
        self.limit = limit
        self.has_lines = has_lines
        self.total = self.unbroken = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.file.read(len(buffer))
        self.total += len(data)
        self.unbroken = 0 if b"\n" in data or b"\r" in data else self.unbroken + len(data)
        if self.total > self.limit:
            raise _too_large(self.limit)
        if self.has_lines and self.unbroken > MAX_LINE_LENGTH:
            raise ValueError(f"a line is longer than {MAX_LINE_LENGTH:,} bytes, the limit")
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def opened(path: Path, limit: int, has_lines: bool = False) -> Iterator[IO[bytes]]:
    if path.stat().st_size > limit:
        raise _too_large(limit)
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as raw:
        yield io.BufferedReader(_Limited(raw, limit, has_lines))


@contextmanager
def lines_of(path: Path, limit: int) -> Iterator[IO[str]]:
    with opened(path, limit, has_lines=True) as file:
        yield io.TextIOWrapper(file, "utf-8-sig")


def head_of(path: Path, limit: int) -> str:
    """Enough to tell a format by."""
    with opened(path, limit) as file:
        return file.read(1 << 20).decode("utf-8-sig", "ignore").replace("\0", "")


@contextmanager
def worded(where: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{where}: not UTF-8 text; save it as UTF-8, or name gzip .gz") from None
    except (EOFError, zlib.error) as error:
        raise InputError(f"{where}: cut off or damaged: {error}") from None
    except (OSError, ValueError, csv.Error, RecursionError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{where}: {cause}".strip()) from error


def understood(name: str, reading: str) -> str:
    """The note by which a run says how it read a file."""
    return f"{UNDERSTOOD}{name}: {reading}"
