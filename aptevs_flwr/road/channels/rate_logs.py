"""Rates as measuring tools write them: iperf's text and JSON, and mahimahi's traces."""

from pathlib import Path

import numpy as np
import pandas as pd

from aptevs_flwr.road.channels import iperf
from aptevs_flwr.tables import files

_PACKET_BITS = 1500 * 8
_MOST_MS = 30 * 86_400_000


def _mahimahi(path: Path, max_bytes: int) -> np.ndarray:
    """A rate for each second. Each line is the millisecond at which one packet can pass."""
    with files.lines_of(path, max_bytes) as lines:
        times_ms = pd.read_csv(lines, header=None, dtype=float).to_numpy().ravel()
    if not 0 <= times_ms[0] <= times_ms[-1] <= _MOST_MS or not (np.diff(times_ms) >= 0).all():
        raise ValueError("a mahimahi trace holds rising milliseconds, for at most 30 days")
    borders_ms = np.append(np.arange(0, max(times_ms[-1] - 500, 1), 1000), max(times_ms[-1], 1))
    packets = np.diff(np.searchsorted(times_ms, borders_ms[1:], "right"), prepend=0)
    return packets * _PACKET_BITS / (np.diff(borders_ms) / 1000)


def read(path: Path, max_bytes: int, format: str) -> tuple[np.ndarray, str] | None:
    """The rates and the format's name, unless it is a table."""
    head = files.head_of(path, max_bytes)
    lines = head[:2000].strip().splitlines()
    is_listed = bool(lines) and all(line.strip().isdecimal() for line in lines if line.strip())
    is_uplink = Path(path.name.lower().removesuffix(".gz")).suffix == ".up"
    if format == "mahimahi" or (is_listed and is_uplink):
        return _mahimahi(path, max_bytes), "mahimahi's packets, by the second"
    if is_listed:
        raise ValueError(
            "it is a bare list of numbers. Give it a header such as upload_mbps or, if it is"
            " mahimahi's trace of an uplink, set channel.format=mahimahi"
        )
    if not iperf.is_log(head):
        return None
    with files.opened(path, max_bytes) as file:
        return iperf.read(file.read().decode("utf-8-sig"))
