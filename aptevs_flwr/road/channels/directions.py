"""Finds the column by which a table of rates tells its uploads from its downloads."""

import re

import numpy as np
import pandas as pd

from aptevs_flwr.tables.cells import as_text
from aptevs_flwr.tables.columns import words_of
from aptevs_flwr.tables.units import plain

UP = "uplink|upload|upstream|up|ul|tx"
DOWN = "downlink|download|downstream|down|dl|rx"
_BESIDE = r"(?:tcp|udp|ftp|https?|iperf3?|speed|test|data|file|transfer|only|is|[345]g|lte|nr){0,3}"
_UPLOAD = re.compile(f"{_BESIDE}(?:{UP}|send|sent|sender|transmit|put)(?:ing|s)?{_BESIDE}")
_DOWNLOAD = re.compile(
    f"{_BESIDE}(?:{DOWN}|recv|receiv(?:e|ed|er|ing)|reverse|get)(?:ing|s)?{_BESIDE}"
)
# These tell the direction wherever they stand in a value.
_UPLOAD_WORDS = {"uplink", "upload", "upstream", "ul", "pusch"}
_DOWNLOAD_WORDS = {"downlink", "download", "downstream", "dl", "pdsch"}
_SAYS_DIRECTION = re.compile("(?:link|traffic|test|flow|data|transfer)?(?:direction|dir)")
_OF_THE_DRIVE = re.compile(
    r"(?:[nesw]{1,3}|(?:north|east|south|west)+)(?:b|bound)?|(?:for|back)wards?"
)
_YES = {"1", "true", "yes"}
_NO = {"0", "false", "no"}
_MOST_SPELLINGS = 50  # a column with more holds names or numbers


def _says(spelling: str, phrase: re.Pattern[str], own: set[str], opposite: set[str]) -> bool:
    words = set(words_of(spelling))
    return bool(phrase.fullmatch(plain(spelling)) or (words & own and not words & opposite))


def _meanings(name: str, spellings: list[str]) -> tuple[list[str], list[str]]:
    """Those of a column's values that mean an upload, and those that mean a download."""
    words = {spelling: plain(spelling) for spelling in spellings if spelling}
    up = [each for each in words if _says(each, _UPLOAD, _UPLOAD_WORDS, _DOWNLOAD_WORDS)]
    down = [each for each in words if _says(each, _DOWNLOAD, _DOWNLOAD_WORDS, _UPLOAD_WORDS)]
    if set(words.values()) == {"u", "d"}:
        up = [spelling for spelling, word in words.items() if word == "u"]
        down = [spelling for spelling, word in words.items() if word == "d"]
    elif set(words.values()) <= _YES | _NO:
        yes = [spelling for spelling, word in words.items() if word in _YES]
        no = [spelling for spelling, word in words.items() if word in _NO]
        if _DOWNLOAD.fullmatch(plain(name)):
            up = no
            down = yes
        elif _UPLOAD.fullmatch(plain(name)):
            up = yes
            down = no
    return up, down


def _is_unknown_direction(name: str, spellings: list[str]) -> bool:
    """A column that is called a direction, whose few values are not those of a compass."""
    words = {plain(spelling) for spelling in spellings if spelling}
    is_of_drive = all(map(_OF_THE_DRIVE.fullmatch, words))
    return bool(_SAYS_DIRECTION.fullmatch(plain(name))) and 1 < len(words) <= 3 and not is_of_drive


def uploads_among(
    columns: dict[str, pd.Series], rate: np.ndarray, is_named_upload: bool
) -> tuple[np.ndarray, str]:
    """Which rows are uploads, by every column that names directions, and that in words."""
    is_upload = np.ones(len(rate), bool)
    reading = ""
    for name, cells in columns.items():
        if cells.nunique() > _MOST_SPELLINGS:
            continue
        text = as_text(cells)
        spellings = text.unique().tolist()
        up, down = _meanings(name, spellings)
        if is_named_upload and not up:
            continue
        remedy = f"choose the rows with channel.where.{name}=VALUE"
        if not down and _is_unknown_direction(name, spellings):
            raise ValueError(
                f"column {name} may tell uploads from downloads; {remedy}, or rename that column"
            )
        is_download = text.isin(down).to_numpy()
        if not (rate[is_download] > 0).any():  # a link that is "down" carries nothing
            continue
        if not up:
            raise ValueError(
                f"column {name} calls some rows {down[0]!r}, and none an upload; {remedy}"
            )
        is_upload &= text.isin(up).to_numpy()
        reading += f", where {name} is {up[0]}"
    return is_upload, reading
