"""Finds a table's header and separator, and streams its rows."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from aptevs_flwr.tables import files, units
from aptevs_flwr.tables.cells import refuse_first

_HEADER_LINES = 100
_CELLS_PER_CHUNK = 1_000_000
_WHITESPACE = r"\s+"
_PARQUET = "parquet"
_STARTS_AS_NUMBER = re.compile(r"\s*[-+.\u2212]?\d")


@dataclass(frozen=True, kw_only=True)
class Table:
    """A text or Parquet file whose header has been found."""

    path: Path
    max_bytes: int
    header: list[str]  # with the units of a row below it, in brackets
    separator: str
    skipped_lines: int = 0
    widest_row: int = 0  # among the first

    def place_of(self, name: str, key: str) -> int:
        """Of the column that a setting names."""
        for same in (str.strip, units.plain, lambda text: units.plain(re.split(r"[(\[]", text)[0])):
            places = [i for i, cell in enumerate(self.header) if same(cell) == same(name)]
            if len(places) > 1:
                raise ValueError(f"{key}={name}: two columns have that name")
            if places:
                return places[0]
        raise ValueError(f"{key}={name}: there is no such column among {self.listed}")

    @property
    def listed(self) -> str:
        """Its columns' names, for a message."""
        return f"{', '.join(filter(None, map(str.strip, self.header))):.300}"

    def chunks(
        self, places: Mapping[Any, int], text: Collection[Any] = ()
    ) -> Iterator[pd.DataFrame]:
        """The columns at these places, indexed by line. Those in `text` keep their spelling."""
        if self.separator == _PARQUET:
            return self._parquet_chunks(places, text)
        return self._text_chunks(places, text)

    def rows(self, places: Mapping[Any, int], text: Collection[Any] = ()) -> pd.DataFrame:
        """All of `chunks` as one table."""
        chunks = list(self.chunks(places, text))
        return pd.concat(chunks) if chunks else pd.DataFrame(columns=list(places))

    def _text_chunks(
        self, places: Mapping[Any, int], text: Collection[Any]
    ) -> Iterator[pd.DataFrame]:
        width = len(self.header)
        with files.lines_of(self.path, self.max_bytes) as file:
            list(islice(file, self.skipped_lines))
            # A spare column shows a row that is too long, which would shift its values.
            chunks = pd.read_csv(
                file,
                sep=self.separator,
                names=range(max(width, self.widest_row) + 1),
                index_col=False,
                dtype={places[key]: str for key in text if key in places},
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                chunksize=max(1, _CELLS_PER_CHUNK // max(width, self.widest_row)),
            )
            for chunk in chunks:
                chunk.index += self.skipped_lines + 1
                for spare in chunk.columns[width:]:
                    refuse_first(chunk[spare].dropna(), f"stands past the header's {width} columns")
                rows = chunk[list(places.values())].set_axis(list(places), axis=1)
                empty = rows.index[rows.isna().all(axis=1)]
                if len(empty):
                    rows = rows.drop(empty[chunk.loc[empty].isna().all(axis=1)])
                yield rows

    def _parquet_chunks(
        self, places: Mapping[Any, int], text: Collection[Any]
    ) -> Iterator[pd.DataFrame]:
        names = {key: self.header[place] for key, place in places.items()}
        done = 0
        size = max(1, _CELLS_PER_CHUNK // len(self.header))
        for batch in parquet_file(self.path).iter_batches(size, columns=list({*names.values()})):
            rows = pd.DataFrame({key: batch[name].to_pandas() for key, name in names.items()})
            rows.index += done + 1
            done += len(rows)
            yield rows.replace("", None).astype({key: "string" for key in text if key in names})


def parquet_file(path: Path) -> Any:
    try:
        from pyarrow import parquet
    except ImportError:
        raise ValueError("Parquet needs pyarrow: pip install 'aptevs-flwr[parquet]'") from None
    return parquet.ParquetFile(path)


def _cells(line: str, separator: str) -> list[str]:
    if separator == _WHITESPACE:
        return re.split(r"\s+(?![\s(\[])", line.strip())  # a unit stays with its name
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])


def _has_numbers(cells: list[str]) -> bool:
    return any(map(_STARTS_AS_NUMBER.match, cells))


def _with_units(table: Table, rows: dict[int, list[str]]) -> Table:
    """`rows` are the filled ones below the header."""
    number, cells = next(iter(rows.items()), (0, []))
    if _has_numbers(cells) or units.ALL.isdisjoint(map(units.plain, cells)):
        return table
    stated = [cell.strip(" ()[]") for cell in cells] + [""] * len(table.header)
    pairs = zip(table.header, stated, strict=False)
    header = [f"{name} ({unit})" if units.plain(unit) else name for name, unit in pairs]
    return replace(table, header=header, skipped_lines=number + 1)


def find_table(
    path: Path,
    max_bytes: int,
    known: Callable[[list[str]], int],
    given_header: Sequence[str] | None = None,
) -> Table:
    """The header is the line in which the caller knows most names. Titles may stand above it."""
    if files.head_of(path, max_bytes).startswith("PAR1"):
        names = parquet_file(path).schema_arrow.names
        return Table(path=path, max_bytes=max_bytes, header=names, separator=_PARQUET)
    with files.lines_of(path, max_bytes) as file:
        lines = list(islice(file, _HEADER_LINES))
    ranked: list[tuple[tuple[int, ...], Table]] = []
    for separator in (",", ";", "\t", "|", _WHITESPACE):
        split = {number: _cells(line, separator) for number, line in enumerate(lines)}
        rows = {number: cells for number, cells in split.items() if "".join(cells).strip()}
        for number, cells in rows.items():
            below = {later: row for later, row in rows.items() if later > number}
            table = Table(
                path=path,
                max_bytes=max_bytes,
                header=list(given_header or cells),
                separator=separator,
                skipped_lines=number + (not given_header),
                widest_row=max(map(len, islice(split.values(), number, None))),
            )
            if given_header:
                if len(cells) == len(given_header) and _has_numbers(cells):
                    ranked.append(((-number,), table))
                continue
            fits_rows = all(len(row) == len(cells) for row in islice(below.values(), 3))
            count = known(cells)
            rank = (count > 0 and fits_rows, count, not _has_numbers(cells), fits_rows, len(cells))
            ranked.append((rank, _with_units(table, below)))
    if not ranked:
        has_rows = given_header and "".join(lines).strip()
        raise ValueError(
            f"no row has the {len(given_header or ())} cells of the given header"
            if has_rows
            else "it is empty"
        )
    return max(ranked, key=lambda each: each[0])[1]
