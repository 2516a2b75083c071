"""What finished runs were made from, so that only like is averaged or ranked with like."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Protocol

import pandas as pd

from aptevs_flwr.results import fingerprints
from aptevs_flwr.settings import keys
from aptevs_flwr.settings.uses import Use

FLAGGED = "[flagged]"
_DATA_SETS = ("the test set", "the training set")


class Finished(Protocol):
    """What is needed here of a `Run`."""

    @property
    def settings(self) -> dict[str, Any]:
        """As in its config.yaml."""

    @property
    def summary(self) -> dict[str, Any]:
        """As in its summary.json."""


def _contents(run: Finished, use: Use) -> dict[str, str]:
    """Digests of the files and the code that its keys of this use name."""
    found: dict[str, str] = {}
    for name, digest in run.summary.get("inputs", {}).items():
        key, _, what = name.partition(": ")
        if what in _DATA_SETS:
            found |= {what: digest[:6]} if use & Use.TERMS else {}
        elif keys.use_of(key) & Use.PATH and keys.use_of(key) & use:
            found[key] = digest[:6]
    for entry in run.summary.get("code", [])[-1:]:
        for key, digests in entry["files"].items():
            if keys.use_of(key) & use:
                found |= {f"{file} of {key}": digest[:6] for file, digest in digests.items()}
    return found


def signatures(runs: Mapping[str, Finished], use: Use) -> pd.DataFrame:
    """A row for each run, of all that has this use. A file counts by its contents, where known.

    A digest that an earlier format did not record is taken to be like the others.
    """
    by_contents = all("inputs" in run.summary for run in runs.values())
    settings = [
        {
            key: repr(value)
            for key, value in keys.part_of(run.settings, use).items()
            if not (by_contents and keys.use_of(key) & Use.PATH)
        }
        for run in runs.values()
    ]
    table = pd.DataFrame(settings, list(runs)).fillna("None")
    contents = pd.DataFrame([_contents(run, use) for run in runs.values()], list(runs))
    likes = [table[key] for key in table] or [pd.Series(0, table.index)]
    contents = contents.groupby(likes).ffill().groupby(likes).bfill()
    return table.drop(columns=contents.columns, errors="ignore").join(contents.fillna("None"))


def versions_apart(runs: Mapping[str, Finished], groups: list[pd.Series]) -> pd.Series:
    """For each run, words that part it from others of its group which ran another method."""
    table = signatures(runs, Use.METHOD)
    differs = table.groupby(groups).transform("nunique") > 1
    words = [
        ", ".join(_word(key, table.at[name, key]) for key in table.columns[differs.loc[name]])
        for name in runs
    ]
    return pd.Series([f"[{text}]" if text else "" for text in words], table.index)


def _word(key: str, value: str) -> str:
    file, is_code, _ = key.partition(" of ")
    return f"{file} {value}" if is_code else f"{key}={value}"


def notes_on(runs: Mapping[str, Finished], folder: Any) -> list[str]:
    """On code that has changed, libraries that differ, and costs that are flagged."""
    edited = Counter[str]()
    known = dict[str, list[str]]()
    mended = Counter[str]()
    flags = Counter[str]()
    for run in runs.values():
        code = repr([run.settings["code_dirs"], run.summary.get("code", [])[-1:]])
        code += repr(keys.part_of(run.settings, Use.METHOD | Use.REMOTE))
        if code not in known:
            known[code] = fingerprints.edited_since(run.settings, run.summary)
        edited.update(known[code])
        mended.update(fingerprints.changes_in(run.summary.get("code", [])))
        flags.update(run.summary.get("flags", []))
    remedy = f"`aptevs redo {folder}` runs them again" if len(runs) > 1 else "Run it again"
    notes = [
        f"{file} has changed since {_some(count, runs)} ran, so these are the earlier code's"
        f" results. {remedy}."
        for file, count in edited.items()
    ]
    notes += [f"In {_some(count, runs)}, {change}." for change, count in mended.items()]
    notes += [
        f"The cost of {_some(count, runs)} is flagged, and is not ranked: {flag}."
        for flag, count in flags.items()
    ]
    versions = pd.DataFrame([run.summary.get("versions", {}) for run in runs.values()])
    for name in versions:
        used = sorted(versions[name].dropna().unique())
        if len(used) > 1:
            notes.append(f"These runs were made with {name} {' and '.join(used)}.")
    return notes


def _some(count: int, runs: Mapping[str, Finished]) -> str:
    return "this run" if len(runs) == 1 else f"{count} of {len(runs)} runs"
