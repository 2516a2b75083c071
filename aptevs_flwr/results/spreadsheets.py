"""Tables as CSV, in which any text comes back as it was."""

import csv
import io
from collections.abc import Iterable
from typing import Any

# Python and pandas quote a carriage return only if it is part of the line's end.
_BOTH = "\r\n"


class _Lines(io.StringIO):
    """Gets each row in one call, and ends it with a line feed alone."""

    def write(self, row: str) -> int:
        return super().write(row.removesuffix(_BOTH).replace("\0", "\ufffd") + "\n")


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    lines = _Lines()
    csv.writer(lines, lineterminator=_BOTH).writerows(rows)
    return lines.getvalue()


def table_text(table: Any, **options: Any) -> str:
    """Of a DataFrame, with the options of its `to_csv`."""
    text = table.to_csv(lineterminator=_BOTH, **options)
    return csv_text(csv.reader(io.StringIO(text, newline="")))


def header_of(data: bytes) -> list[str]:
    return next(csv.reader(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")), [])
