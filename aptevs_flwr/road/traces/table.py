"""Traces with one row per vehicle and time: SUMO's CSV forms, NGSIM, and plain tables."""

from collections.abc import Iterator
from typing import IO

import numpy as np
import pandas as pd

from aptevs_flwr.road.traces.columns import Layout
from aptevs_flwr.road.traces.samples import Samples, seconds

_CELLS_PER_CHUNK = 1_000_000
_THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?"
_NOT_STATED = ["", "na", "n/a", "nan", "null", "none", "-"]
_EPOCH_MS = 1e11  # as seconds, this would be the year 5138


def _refuse_first(rows: pd.Series, cause: str) -> None:
    if len(rows):
        value = "an empty cell" if pd.isna(rows.iloc[0]) else repr(str(rows.iloc[0])[:40])
        raise ValueError(f"line {rows.index[0]}: {value} {cause}")


def _without_commas(text: pd.Series, column: str, ngsim: bool) -> pd.Series:
    commas = text[text.str.contains(",", regex=False)]
    thousands = commas.str.fullmatch(_THOUSANDS).all()
    if thousands and len(commas) and not text.str.contains(r"\.|,.*,").any():
        if not ngsim:
            cause = "may hold a decimal comma or a thousands comma; write it with a point"
            _refuse_first(commas, cause)
        thousands = column in ("time", "frame")  # NGSIM's only whole numbers
    if thousands:
        return text.str.replace(",", "")
    return text.str.replace(r"[.\s\xa0](?=\d{3}\b)", "", regex=True).str.replace(",", ".")


def _numbers(cells: pd.Series, column: str, ngsim: bool) -> np.ndarray:
    values = cells
    if cells.dtype.kind not in "iuf":
        text = cells.fillna("").astype(str).str.replace("\u2212", "-").str.strip()
        if column == "time" and text.str.match(r"\d{4}-\d\d-\d\d").any():
            moments = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
            values = (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        elif column == "time" and text.str.fullmatch(r"\d+(:\d+){1,3}(\.\d*)?").all():
            values = text.map(seconds)
        else:
            values = pd.to_numeric(_without_commas(text, column, ngsim), errors="coerce")
        if column == "speed":
            cells = cells.mask(text.str.lower().isin(_NOT_STATED))
    optional = cells.isna() & (column == "speed")
    _refuse_first(cells[~np.isfinite(values) & ~optional], f"is not a number, in column {column}")
    return values.to_numpy(float)


def _vehicle_rows(file: IO[str], layout: Layout) -> Iterator[pd.DataFrame]:
    """Chunks indexed by line, without empty rows, repeated headers, persons and containers."""
    width, places = len(layout.header), layout.places
    # The spare column shows a row that is too long, which would shift its values.
    chunks = pd.read_csv(
        file,
        sep=layout.separator,
        names=range(width + 1),
        index_col=False,
        dtype={places["id"]: str},
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
        chunksize=max(1, _CELLS_PER_CHUNK // width),
    )
    for chunk in chunks:
        chunk.index += layout.skipped_lines + 1
        _refuse_first(chunk[width].dropna(), f"stands past the header's {width} columns")
        rows = pd.DataFrame({column: chunk[place] for column, place in places.items()})
        rows = rows[rows[["id", "x", "y"]].notna().any(axis=1)]
        rows = rows[rows["id"] != layout.header[places["id"]].strip()]
        _refuse_first(rows["id"][rows["id"].isna()], "stands in column id")
        yield rows


def _clock(rows: pd.DataFrame, layout: Layout) -> str:
    """NGSIM's Global_Time is often rounded to 1.11885E+12, or in seconds. Frame_ID then serves."""
    if not layout.ngsim or "frame" not in rows:
        return "time"
    clocks = pd.DataFrame({key: _numbers(rows[key], key, True) for key in ("time", "frame")})
    by_vehicle = clocks.groupby(rows["id"].to_numpy())
    spans = (by_vehicle.max() - by_vehicle.min()).query("frame > 0")
    return "frame" if (spans["time"] / spans["frame"]).median() < 10 else "time"


def read(file: IO[str], layout: Layout, location: str | None) -> Iterator[Samples]:
    """`file` stands after the header."""
    clock, seen = "", set()
    for rows in _vehicle_rows(file, layout):
        if layout.ngsim and "location" in rows:
            names = rows["location"].fillna("").astype(str).str.strip().str.lower()
            seen |= set(names.unique())
            if location:
                rows = rows[names == location.lower()]
            elif len(seen) > 1:
                raise ValueError(f"it mixes {', '.join(sorted(seen))}; set traffic.location")
        if not len(rows):
            continue
        clock = clock or _clock(rows, layout)
        time_s, x, y, speed_mps = (
            _numbers(rows[key], key, layout.ngsim) * layout.scales[key]
            if key in rows
            else np.zeros(0)
            for key in (clock, "x", "y", "speed")
        )
        time_s = np.where(time_s > _EPOCH_MS, time_s / 1000, time_s)
        ids = rows["id"].to_numpy(object)
        yield Samples(ids, time_s, x, y, speed_mps, layout.degrees, reused_ids=layout.ngsim)
    if location and location.lower() not in seen:
        raise ValueError(f"traffic.location={location} is not in it: {', '.join(sorted(seen))}")
