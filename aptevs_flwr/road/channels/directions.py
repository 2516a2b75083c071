"""Finds the column by which a table of rates tells its uploads from its downloads."""

import re

import numpy as np
import pandas as pd

from aptevs_flwr.tables.cells import as_text
from aptevs_flwr.tables.units import plain

UP = "uplink|upload|upstream|up|ul|tx"
DOWN = "downlink|download|downstream|down|dl|rx"
_BESIDE = r"(?:tcp|udp|ftp|https?|iperf3?|speed|test|data|file|transfer|only|is|[345]g|lte|nr){0,3}"
_UPLOAD = re.compile(f"{_BESIDE}(?:{UP}|send|sent|sender|transmit|put)(?:ing|s)?{_BESIDE}")
_DOWNLOAD = re.compile(
    f"{_BESIDE}(?:{DOWN}|recv|receiv(?:e|ed|er|ing)|reverse|get)(?:ing|s)?{_BESIDE}"
)
_YES, _NO = {"1", "true", "yes"}, {"0", "false", "no"}
_MOST_SPELLINGS = 50  # a column with more holds names or numbers


def _meanings(name: str, spellings: list[str]) -> tuple[list[str], list[str]]:
    """Those of a column's values that mean an upload, and those that mean a download."""
    words = {spelling: plain(spelling) for spelling in spellings if spelling}
    up = [spelling for spelling, word in words.items() if _UPLOAD.fullmatch(word)]
    down = [spelling for spelling, word in words.items() if _DOWNLOAD.fullmatch(word)]
    if set(words.values()) == {"u", "d"}:
        up = [spelling for spelling, word in words.items() if word == "u"]
        down = [spelling for spelling, word in words.items() if word == "d"]
    elif set(words.values()) <= _YES | _NO:
        yes = [spelling for spelling, word in words.items() if word in _YES]
        no = [spelling for spelling, word in words.items() if word in _NO]
        if _DOWNLOAD.fullmatch(plain(name)):
            up, down = no, yes
        elif _UPLOAD.fullmatch(plain(name)):
            up, down = yes, no
    return up, down


def uploads_among(columns: dict[str, pd.Series], rate: np.ndarray) -> tuple[np.ndarray, str]:
    """Which rows are uploads, by every column that names directions, and that in words."""
    is_upload = np.ones(len(rate), bool)
    reading = ""
    for name, cells in columns.items():
        if cells.nunique() > _MOST_SPELLINGS:
            continue
        text = as_text(cells)
        up, down = _meanings(name, text.unique().tolist())
        is_download = text.isin(down).to_numpy()
        if not (rate[is_download] > 0).any():  # a link that is "down" carries nothing
            continue
        if not up:
            raise ValueError(
                f"column {name} calls some rows {down[0]!r}, and none an upload; choose the rows"
                f" with channel.where.{name}=VALUE"
            )
        is_upload &= text.isin(up).to_numpy()
        reading += f", where {name} is {up[0]}"
    return is_upload, reading
