"""A run's folder. The checkpoint is the record of what is finished: rows past it are dropped."""

import codecs
import json
import os
import re
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal

import yaml
from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, StrictFloat, StrictInt, ValidationError

from aptevs_flwr.migrations.results import ends_at_round, migrated_summary
from aptevs_flwr.migrations.settings import migrated
from aptevs_flwr.results import waiting
from aptevs_flwr.results.spreadsheets import csv_text, header_of
from aptevs_flwr.settings.base import Count, validate
from aptevs_flwr.settings.schema import Settings
from aptevs_flwr.support.errors import InputError, RunError
from aptevs_flwr.support.packing import FORMAT, check_format, packer, read_stored

CONFIG = "config.yaml"
SUMMARY = "summary.json"
SWEEP = "sweep.json"
FAILURE = "failure.txt"
CHECKPOINT = "checkpoint.zip"
EARLIER_CHECKPOINT = "checkpoint.previous.zip"
ROUNDS = "rounds.csv"
UPLOADS = "uploads.csv"
EVENTS = "events.log"
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
DECISIONS = "decisions.csv"
METRICS = "metrics.csv"
VEHICLES = "vehicles.csv"
TABLES = (ROUNDS, UPLOADS, DECISIONS, METRICS)

# Text that a spreadsheet would run as a formula gets a leading apostrophe, as does an apostrophe.
_FORMULA = re.compile(r"^(?=[=+\-@\t\r'])")


class _Summary(BaseModel):
    """What readers of summary.json rely on."""

    model_config = ConfigDict(allow_inf_nan=False)
    stop_reason: Literal[
        "target", "max_rounds", "trace_end", "time", "energy", "batteries", "diverged"
    ]
    rounds: Count
    fits: StrictInt
    accuracy: StrictFloat
    target: StrictFloat
    adc: StrictFloat
    delay_s: StrictFloat
    energy_j: StrictFloat
    cost: StrictFloat
    wall_s: StrictFloat
    alpha: tuple[StrictFloat, StrictFloat, StrictFloat]
    beta: tuple[StrictFloat, StrictFloat, StrictFloat]
    light_model: bool


class InUse(InputError):
    """Another process holds the folder."""


def as_cell(text: str) -> str:
    return _FORMULA.sub("'", text)


def from_cell(cell: str) -> str:
    return cell.removeprefix("'")


def write_atomically(
    path: Path, data: bytes | Callable[[BinaryIO], None], keep_as: Path | None = None
) -> None:
    """`data` may be a function that writes it."""
    scratch = path.with_name(f".{path.name}.part")
    try:
        with scratch.open("wb") as file:
            data(file) if callable(data) else file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if keep_as and path.exists():
            path.replace(keep_as)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def new_folder(out: str | None) -> Path:
    """`out` if it holds nothing yet, and without one a fresh folder under runs/."""
    try:
        if out is None:
            Path("runs").mkdir(exist_ok=True)
            stamp = time.strftime("%Y-%m-%d_%H-%M-%S_")
            return Path(tempfile.mkdtemp(prefix=stamp, dir="runs")).resolve()
        Path(out).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"out: cannot create {out or 'runs'}: {error.strerror}") from None
    refuse_occupied(Path(out))
    return Path(out)


def holds_run(path: Path) -> bool:
    return any((path / name).exists() for name in (CONFIG, SUMMARY, ROUNDS))


def refuse_occupied(path: Path) -> None:
    if holds_run(path) or (path / SWEEP).exists():
        raise InputError(f"out: {path} already holds a run; `aptevs resume {path}` continues it")


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """The system frees this lock when its process dies, so none is ever stale."""
    lock = FileLock(path / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InUse(f"{path} is in use by another process") from None
    try:
        yield
    finally:
        lock.release()


def read_document(path: Path) -> dict[str, Any]:
    """One of our JSON or YAML files, of a format that this release reads."""
    try:
        text = path.read_text("utf-8")
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        document = json.loads(text) if path.suffix == ".json" else yaml.load(text, loader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, yaml.YAMLError):
        raise InputError(f"{path} is damaged") from None
    check_format(document, path)
    return document


def write_failure(folder: Path, cause: str) -> None:
    """On a full disk there is no room for it, and the launcher reports the cause instead."""
    with suppress(OSError):
        write_atomically(folder / FAILURE, f"{cause}\n".encode())


def read_failure(folder: Path) -> str:
    return (folder / FAILURE).read_text("utf-8").strip()


def read_summary(folder: Path) -> dict[str, Any]:
    summary = read_document(folder / SUMMARY)
    try:
        _Summary.model_validate(summary)
    except ValidationError as error:
        raise InputError(
            f"{folder / SUMMARY} is damaged at {error.errors()[0]['loc'][0]}"
        ) from None
    return migrated_summary(summary)


def write_document(path: Path, values: dict[str, Any]) -> None:
    document = {"format": FORMAT} | values
    if path.suffix == ".json":
        text = json.dumps(document, indent=2) + "\n"
    else:
        text = yaml.dump(document, Dumper=_DUMPER, sort_keys=False, allow_unicode=True)
    write_atomically(path, text.encode())


class RunFolder:
    """Reads and writes the files of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._checksums: dict[str, int] = {}
        self._headers: dict[str, list[str]] = {}

    @property
    def is_waiting(self) -> bool:
        """Whether it is a sweep's job that has not started."""
        return not holds_run(self.path) and waiting.has(self.path)

    def create(self) -> None:
        """Gives a sweep's waiting job its folder and its config.yaml."""
        if self.is_waiting:
            self.path.mkdir(exist_ok=True)
            self.write_settings(self.read_settings())

    def read_settings(self) -> Settings:
        """Of any format, as today's."""
        path = self.path
        values = waiting.document_of(path) if self.is_waiting else read_document(path / CONFIG)
        values = migrated(values, values.pop("format"), has_begun=(path / ROUNDS).exists())
        try:
            return validate(Settings, values | {"out": str(self.path.resolve())})
        except InputError as error:
            raise InputError(f"{self.path / CONFIG}: {error}") from None

    def write_settings(self, settings: Settings) -> None:
        """Into config.yaml, without the folder's own path, so that it can be moved."""
        # Without `out`, the folder can move and the file can start another run.
        write_document(self.path / CONFIG, settings.as_dict() | {"out": None})

    def read_checkpoint(self) -> dict[str, Any] | None:
        """None for a run that has not begun."""
        latest = self.path / CHECKPOINT
        earlier = self.path / EARLIER_CHECKPOINT
        if not latest.exists() and not earlier.exists():
            if (self.path / ROUNDS).exists() and (self.path / ROUNDS).stat().st_size:
                raise InputError(f"{latest} is missing, so the run cannot be continued")
            return None
        try:
            state = read_stored(latest if latest.exists() else earlier)
        except InputError as error:
            if latest.exists() and earlier.exists():
                raise InputError(f"{error}; remove it to go on from {earlier.name}") from None
            raise
        for name in state["sizes"]:
            self._finished_rows(name, state)
        return state

    def _finished_rows(self, name: str, checkpoint: dict[str, Any]) -> bytes:
        """The table as the checkpoint left it, without an editor's line ends or byte-order mark."""
        path = self.path / name
        size = checkpoint["sizes"].get(name, 0)
        data = path.read_bytes().removeprefix(codecs.BOM_UTF8) if path.exists() else b""
        if data[: data.find(b"\n")].endswith(b"\r"):
            data = data.replace(b"\r\n", b"\n")
        if len(data) < size:
            raise InputError(f"{path} is damaged: it lacks finished rounds")
        data = data[:size]
        known = checkpoint.get("checksums", {}).get(name)
        if known is None:
            intact = ends_at_round(data, checkpoint["round"] if name == ROUNDS else None)
        else:
            intact = zlib.crc32(data) == known
        if not intact:
            raise InputError(f"{path} was changed after the run wrote it; put the original back")
        return data

    def rewind(self, checkpoint: dict[str, Any] | None) -> None:
        """Drop what was written after the checkpoint, and mark the run as unfinished."""
        for name in (SUMMARY, VEHICLES, FAILURE):
            (self.path / name).unlink(missing_ok=True)
        for name in TABLES:
            kept = self._finished_rows(name, checkpoint) if checkpoint else b""
            if kept or name != METRICS:
                write_atomically(self.path / name, kept)
            else:  # only a run with such metrics has the file
                (self.path / name).unlink(missing_ok=True)
            self._checksums[name] = zlib.crc32(kept)
            self._headers[name] = header_of(kept)

    def append(self, name: str, columns: dict[str, list[Any]]) -> None:
        """A table that an earlier format began keeps its columns."""
        header = self._headers[name] or list(columns)
        with (self.path / name).open("ab") as file:
            rows = list(zip(*(columns[key] for key in header), strict=True))
            data = csv_text(rows if file.tell() else [header, *rows]).encode(errors="replace")
            file.write(data)
            self._checksums[name] = zlib.crc32(data, self._checksums[name])
            file.flush()
            os.fsync(file.fileno())

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        """With the size and the checksum of each table as it now stands."""
        tables = (self.path / name for name in TABLES)
        sizes = {path.name: path.stat().st_size for path in tables if path.exists()}
        try:
            data = packer(state | {"format": FORMAT, "sizes": sizes, "checksums": self._checksums})
        except TypeError as error:
            raise RunError(
                f"a scheduler's or policy's state cannot go into a checkpoint, since {error};"
                " define state_dict() and load_state_dict()"
            ) from None
        write_atomically(self.path / CHECKPOINT, data, self.path / EARLIER_CHECKPOINT)

    def note(self, text: str) -> None:
        """Adds a line to events.log."""
        with (self.path / EVENTS).open("a", encoding="utf-8") as file:
            print(text, file=file)

    def notes(self) -> list[str]:
        """Without the round in which each was made."""
        path = self.path / EVENTS
        lines = path.read_text("utf-8").splitlines() if path.exists() else []
        return [re.sub(r"^round \d+: ", "", line) for line in lines]
