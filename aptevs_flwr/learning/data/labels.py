"""A table's column of labels as class numbers, or as a quantity."""

import re
import unicodedata

import numpy as np
import pandas as pd

from aptevs_flwr.learning.data.base import legend, sentinel_among, without_gaps
from aptevs_flwr.settings.learning import DataFile
from aptevs_flwr.tables.cells import as_text, numbers_of, refuse_first

_NO_LABEL = re.compile(
    r"[?.\u2013\u2014]*|--+|#?n/a|#[a-z/0]+[!?]|nan|<na>|null|\\n|(un|not )labell?ed|no label"
)
_NO_NUMBER = ("na", "missing")  # among words, each could be a class
_DOUBTFUL = ("unknown", "unk", "undefined", "tbd", *_NO_NUMBER)
_WORD_GAP = re.compile(r"(?<=\w)[\s_-]+(?=[^\W\d])")


def unlabelled(cells: pd.Series, options: DataFile, as_classes: bool) -> np.ndarray:
    """Which rows have no label. A word that could also be a class must be settled by the user."""
    text = as_text(cells).str.casefold()
    if cells.dtype.kind == "f":  # whole numbers beside an empty cell
        text = text.str.removesuffix(".0")
    names = text.unique().tolist()
    if options.unlabelled is not None:
        return text.isin(["", *(name.casefold() for name in options.unlabelled)]).to_numpy()
    marks = [name for name in names if _NO_LABEL.fullmatch(name)]
    marks += ["-"] * ("-" in names and "+" not in names)
    others = [name for name in names if name not in marks]
    numbers = pd.to_numeric(pd.Series(others, others, dtype=object), errors="coerce")
    if set(numbers.index[numbers.isna()]) <= set(_NO_NUMBER):
        marks += _NO_NUMBER
    doubtful = next((name for name in others if name in _DOUBTFUL and name not in marks), None)
    sentinel = sentinel_among(numbers.to_numpy(float))
    if sentinel is not None:
        doubtful = doubtful or numbers.index[numbers == sentinel][0]
    if as_classes and doubtful:
        refuse_first(
            text[text == doubtful],
            f"may be a class or mean that there is none; set 'task.unlabelled=[{doubtful}]' to"
            " leave those rows out, or 'task.unlabelled=[]'",
        )
    return text.isin(marks).to_numpy()


def _word_of(spelling: str) -> str:
    return _WORD_GAP.sub("", unicodedata.normalize("NFKC", spelling).casefold()).rstrip(".")


def _in_one_spelling(text: pd.Series) -> pd.Series:
    """`DOS` and `dos`, or `port scan` and `port_scan`, take the commonest of their spellings."""
    counts = text.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    commonest: dict[str, str] = {}
    for spelling in counts.index:
        first = commonest.setdefault(_word_of(spelling), spelling)
        if first != spelling and len(spelling) == 1:
            raise ValueError(
                f"the labels {first} and {spelling} may be one class or two; spell them alike, or"
                " set task.exact_labels=true"
            )
    return text.map({spelling: commonest[_word_of(spelling)] for spelling in counts.index})


def as_labels(cells: pd.Series, options: DataFile, as_classes: bool) -> tuple[np.ndarray, str]:
    """The numbers to learn, and a legend if they are not the file's own."""
    numbers = numbers_of(cells)
    if not as_classes:
        refuse_first(cells[~np.isfinite(numbers)], "is no number, which this objective needs")
        return numbers, ""
    if np.isfinite(numbers).all() and not options.as_format_3:
        return without_gaps(numbers)
    if np.isfinite(numbers).all() and numbers.min() >= 0:
        return numbers, ""
    text = as_text(cells)
    if not (options.exact_labels or options.as_format_3):
        _refuse_stray_text(cells, numbers)
        text = _in_one_spelling(text)
    codes, names = pd.factorize(text, sort=True)
    return codes, legend(names)


def _refuse_stray_text(cells: pd.Series, numbers: np.ndarray) -> None:
    is_text = ~np.isfinite(numbers)
    if 10 * is_text.sum() < len(cells):
        refuse_first(
            cells[is_text],
            "stands among labels that are numbers; mend it, name it in task.unlabelled, or set"
            " task.exact_labels=true",
        )
