"""`aptevs emulate`: stages each round, and sets the measured times beside the charged ones."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aptevs_flwr.emulation.rates import Replayer
from aptevs_flwr.emulation.script import Script
from aptevs_flwr.results import folder as files
from aptevs_flwr.results.figures import style
from aptevs_flwr.results.figures.emulation import measured_against_charged
from aptevs_flwr.results.loading import Run, load_run
from aptevs_flwr.results.spreadsheets import table_text
from aptevs_flwr.support.errors import InputError, RunError, writing_to

TABLE = "emulation.csv"
_MOST_VEHICLES = 250  # in one round, since each is a process
_MOST_FITS = 2000  # in one round, since each is a thread
_TOLERATED_LATENESS_S = 0.02
_FULL_LOAD = 0.85
_TOLERATED_SHARE = 0.1


def _stage(text: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-m", "aptevs_flwr.emulation.stage", str(os.getpid())],
        input=text,
        text=True,
        capture_output=True,
        start_new_session=True,  # Ctrl-C reaches only us, and we end it
        env=os.environ | {"GRPC_ENABLE_FORK_SUPPORT": "0", "GRPC_VERBOSITY": "NONE"},
    )


def _cause(ended: subprocess.CompletedProcess[str]) -> str:
    return "; ".join(ended.stderr.strip().splitlines()[-2:]) or f"status {ended.returncode}"


def check_rights() -> None:
    if sys.platform != "linux" or not (shutil.which("ip") and shutil.which("tc")):
        raise InputError("emulate needs Linux, with iproute2's `ip` and `tc` on the PATH")
    tried = _stage("")
    if tried.returncode:
        raise InputError(
            "emulate needs root or unprivileged user namespaces, and a kernel with veth and tbf."
            f" Here: {_cause(tried)}"
        )


def _numbers(text: str, run: Run) -> range:
    found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", text)
    count = len(run.rounds)
    if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]) <= count:
        raise InputError(f"--rounds {text}: expected A-B or A, within this run's 1-{count}")
    return range(int(found[1]), int(found[2] or found[1]) + 1)


def _check_size(run: Run, numbers: range) -> None:
    for number, rows in run.uploads[run.uploads["round"].isin(numbers)].groupby("round"):
        if rows["vehicle"].nunique() > _MOST_VEHICLES or len(rows) > _MOST_FITS:
            raise InputError(
                f"round {number} has {len(rows)} fits by {rows['vehicle'].nunique()} vehicles, and"
                f" emulate plays at most {_MOST_FITS} by {_MOST_VEHICLES}"
            )


def _play(script: Script) -> dict[str, Any]:
    if not script.parts:
        return {"parts": [], "work_s": 0, "lateness_s": []}
    ended = _stage(json.dumps(asdict(script)))
    if ended.returncode:
        raise RunError(f"the emulated network failed: {_cause(ended)}")
    return json.loads(ended.stdout)


def _rows(script: Script, times: dict[str, Any], delay_s: float) -> Iterator[dict[str, Any]]:
    for part, measured in zip(script.parts, times["parts"], strict=True):
        for kind, transfer in (("download", part.download), ("upload", part.upload)):
            if transfer:
                who = {"kind": kind, "vehicle": files.as_cell(part.vehicle), "edge": part.edge}
                yield (
                    who | {"bytes": transfer.size, "charged_s": transfer.charged_s} | measured[kind]
                )
    # The backhaul is no link of ours, and counts as it was charged.
    measured_s = times["work_s"] + delay_s - script.work_s
    yield {"kind": "round", "charged_s": delay_s, "measured_s": measured_s}


def _findings(table: pd.DataFrame, lateness_s: list[float], slowdown: float) -> Iterator[str]:
    errors = table["measured_s"] / table["charged_s"] - 1
    is_round = table["kind"] == "round"
    if not is_round.all():
        low, median, high = errors[~is_round].quantile([0.05, 0.5, 0.95])
        yield (
            f"{(~is_round).sum()} transfers: the median took {median:+.1%} against its charge, and"
            f" nine in ten between {low:+.1%} and {high:+.1%}."
        )
    yield f"Rounds took between {errors[is_round].min():+.1%} and {errors[is_round].max():+.1%}."
    late = np.mean(np.array(lateness_s or [0]) / slowdown > _TOLERATED_LATENESS_S)
    crowded = 0 if is_round.all() else (table["load"][~is_round] > _FULL_LOAD).mean()
    if max(late, crowded) > _TOLERATED_SHARE:
        yield (
            f"This machine did not keep up: {crowded:.0%} of the transfers found its processors"
            f" busy, and {late:.0%} of the changes of rate came late. Repeat with --slowdown"
            f" {math.ceil(3 * slowdown)}"
        )


def _write(table: pd.DataFrame, out: Path) -> None:
    columns = [
        "round",
        "kind",
        "vehicle",
        "edge",
        "bytes",
        "received_bytes",
        "charged_s",
        "measured_s",
    ]
    table = table.reindex(columns=columns).astype(dict.fromkeys(columns[3:6], "Int64"))
    with writing_to(out, "Name another folder with --out"), style.styled():
        out.mkdir(parents=True, exist_ok=True)
        files.write_atomically(
            out / TABLE, table_text(table, index=False, float_format="%.6g").encode()
        )
        measured_against_charged(table).savefig(out / "emulation.png")


def emulate(
    path: Path, rounds: str, slowdown: float, out: Path | None, say: Callable[[str], None]
) -> None:
    """The table is written after each round, so that an interruption keeps the finished ones."""
    if not 1 <= slowdown < math.inf:
        raise InputError(f"--slowdown {slowdown}: expected a factor of 1 or more")
    check_rights()
    run = load_run(path)
    out = out or path
    numbers = _numbers(rounds, run)
    _check_size(run, numbers)
    replayer = Replayer(run)
    rows = list[dict[str, Any]]()
    lateness_s = []
    for number in numbers:
        script = replayer.script(number, slowdown)
        delay_s = run.rounds["delay_s"].iloc[number - 1]
        say(f"Round {number}: {len(script.parts)} fits, about {slowdown * script.work_s:.0f} s")
        times = _play(script)
        rows += ({"round": number} | row for row in _rows(script, times, delay_s))
        lateness_s += times["lateness_s"]
        _write(pd.DataFrame(rows), out)
    for line in (*_findings(pd.DataFrame(rows), lateness_s, slowdown), f"Table: {out / TABLE}"):
        say(line)
