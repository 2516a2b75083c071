"""Reads the tables of a run's folder."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from aptevs_flwr.results import folder as files
from aptevs_flwr.support.errors import InputError

_TEXT = ("phase", "edges", "absent_edges", "vehicle", "outcome", "source", "name")


def read_table(
    path: Path,
    rows: int | None,
    numbers: list[str],
    wanted: Callable[[str], bool] | None = None,
) -> pd.DataFrame:
    """It must have this many rows, and a number in each cell of these columns."""
    try:
        table = pd.read_csv(
            path,
            usecols=wanted,
            dtype=dict.fromkeys(_TEXT, str),
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
        for name in table.columns.intersection(_TEXT):
            table[name] = table[name].fillna("").str.removeprefix("'")
        if rows is not None and len(table) != rows:
            raise ValueError(f"it has {len(table)} rows of {rows}")
        if not np.isfinite(table[numbers].astype(float)).all(axis=None):
            raise ValueError("a number is missing")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, KeyError) as error:
        raise InputError(f"{path} is damaged: {str(error).strip()}") from None
    return table


def read_metrics(folder: Path) -> pd.DataFrame:
    path = folder / files.METRICS
    if not path.exists():
        columns = ["round", "source", "edge", "vehicle", "start_s", "name", "value"]
        return pd.DataFrame(columns=columns)
    table = read_table(path, None, ["round"])
    if not pd.api.types.is_numeric_dtype(table["value"]):  # some are text
        numbers = pd.to_numeric(table["value"], errors="coerce")
        text = table["value"].map(files.from_cell, na_action="ignore")
        table["value"] = numbers.astype(object).where(numbers.notna(), text)
    return table
