"""The settings of a sweep's jobs in one file, since thousands of folders take long to write."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from aptevs_flwr.settings.schema import Settings
from aptevs_flwr.support.errors import InputError
from aptevs_flwr.support.packing import FORMAT, check_format

FILE = "jobs.tsv"  # a job's name, a tab, and its settings as JSON


@lru_cache(1)
def _lines_in(path: Path, version: tuple[int, ...]) -> dict[str, str]:
    lines = path.read_text("utf-8", "replace").splitlines()
    return dict(line.partition("\t")[::2] for line in lines)


def _lines(sweep: Path) -> dict[str, str]:
    path = sweep.absolute() / FILE
    if not path.exists():
        return {}
    status = path.stat()
    return _lines_in(path, (status.st_ino, status.st_mtime_ns, status.st_size))


def contents_with(sweep: Path, jobs: dict[str, Settings]) -> bytes:
    lines = _lines(sweep) | {
        name: json.dumps({"format": FORMAT} | job.as_dict() | {"out": None})
        for name, job in jobs.items()
    }
    return "".join(f"{name}\t{text}\n" for name, text in lines.items()).encode()


def has(job: Path) -> bool:
    return job.name in _lines(job.parent)


def document_of(job: Path) -> dict[str, Any]:
    try:
        document = json.loads(_lines(job.parent)[job.name])
    except ValueError:
        raise InputError(f"{job.parent / FILE} is damaged") from None
    check_format(document, job.parent / FILE)
    return document
