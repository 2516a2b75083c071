"""What a user asks for: their `key=value` words, parsed once."""

import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from aptevs_flwr.settings import hydra, keys, tabled
from aptevs_flwr.settings.base import flatten
from aptevs_flwr.settings.ranges import Choices, Interval, Range
from aptevs_flwr.settings.uses import Use
from aptevs_flwr.support.errors import InputError

MAX_JOBS = hydra.MAX_VALUES
PATH_KEYS = keys.declared_as(Use.PATH)
_PARAMS = "hydra.sweeper.params"
_BARE_TEXT = re.compile(r"(?!(true|false|null|inf|nan)$)[a-z_/][\w./:-]*", re.ASCII | re.IGNORECASE)


def literal(value: Any) -> str:
    """A value in Hydra's grammar."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{literal(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(literal, value)) + "]"
    if isinstance(value, Choices):
        return ",".join(map(literal, value.values))
    if isinstance(value, Interval):
        stop = value.high + value.is_whole
        ends = f"{'range' if value.is_whole else 'interval'}({value.low},{stop})"
        return f"tag(log,{ends})" if value.is_log else ends
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float):
        return json.dumps(value)
    # A Path is a name on the disk, in which no `${` refers to a setting.
    text = str(value).replace("${", "\\${") if isinstance(value, Path) else str(value)
    return text if _BARE_TEXT.fullmatch(text) else "'" + text.replace("'", "\\'") + "'"


def _is_bare_path(key: str, text: str) -> bool:
    """A path may hold `=`, brackets or accents, which Hydra's grammar takes only in quotes."""
    is_path = key in PATH_KEYS or (key == "vehicle" and "/" in text)
    is_path |= key in tabled.KEYS and not text.startswith("[")
    return is_path and bool(text) and not text.startswith(("'", '"'))


def _pairs_in(word: str, is_sweep: bool, config_dir: Path | None) -> Iterator[tuple[str, Any]]:
    name, _, text = word.partition("=")
    key = name.lstrip("+")
    if key.startswith("~"):
        raise InputError(f"{word}: a key cannot be deleted; set it to null")
    if "=" not in word:
        raise InputError(f"cannot read {word!r}; settings are key=value")
    if _is_bare_path(key, text):
        texts = text.split(",") if is_sweep and key != "out" else [text]
        paths = tuple(None if each == "null" else each for each in texts)
        yield key, Choices(paths) if paths[1:] else paths[0]
    elif key.startswith(f"{_PARAMS}."):  # Hydra's other way to write a grid
        inner = key.removeprefix(f"{_PARAMS}.")
        yield from _pairs_in(inner + "=" + text.strip("'\""), True, config_dir)
    elif key == _PARAMS:
        grid = hydra.value_in(word)
        if not isinstance(grid, dict):
            raise InputError(f"{_PARAMS} takes keys and their values, as in {{seed:'0,1'}}")
        for inner, values in flatten(grid).items():
            yield from _pairs_in(f"{inner}={values}", True, config_dir)
    else:
        yield key, hydra.value_in(word, config_dir)


class Request(Mapping[str, Any]):
    """Dotted keys and their values, frozen. In a sweep or a search, a value may be a `Range`.

    `added` names the keys that may be new to their choice, as `+key=value` says. `a | b` is `a`
    with the values of `b`. A composer turns a request without ranges into `Settings`.
    """

    def __init__(self, values: Mapping[str, Any] | None = None, added: Iterable[str] = ()) -> None:
        self._values = dict(values or {})
        self.added = frozenset(added).intersection(self._values)

    @classmethod
    def parse(
        cls, words: str | Iterable[str], is_sweep: bool = False, config_dir: Path | None = None
    ) -> Self:
        """From the command line's words, or from one line of them. Of two, the later counts."""
        words = words.split() if isinstance(words, str) else list(words)
        pairs = (pair for word in words for pair in _pairs_in(word, is_sweep, config_dir))
        added = (word.lstrip("+").partition("=")[0] for word in words if word.startswith("+"))
        return cls(dict(pairs), added)

    @classmethod
    def of_marked(cls, values: Mapping[str, Any]) -> Self:
        """From dotted keys of a file or a dict, in which `+key` marks one that may be new."""
        added = (key.lstrip("+") for key in values if key.startswith("+"))
        return cls({key.lstrip("+"): value for key, value in values.items()}, added)

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self._values))

    def __or__(self, other: Mapping[str, Any]) -> "Request":
        return Request({**self, **other}, self.added | getattr(other, "added", set()))

    def __repr__(self) -> str:
        return " ".join(self.words())

    def words(self) -> list[str]:
        """As a user would type it, for messages and for sweep.json."""
        marks = {key: "++" if "." in key else "+" for key in self.added}  # a group takes just one
        return [f"{marks.get(key, '')}{key}={literal(self[key])}" for key in self]

    def where(self, is_kept: Callable[[str], object]) -> "Request":
        """The part whose keys pass."""
        return Request({key: self[key] for key in self if is_kept(key)}, self.added)

    def without(self, *dropped: str) -> "Request":
        """The part that has none of these keys."""
        return self.where(lambda key: key not in dropped)

    def split(self) -> tuple["Request", "Request"]:
        """The jobs' settings, and the keys for Hydra's launcher and sweeper."""
        hydras = self.where(lambda key: key.startswith(("hydra.", "hydra/")))
        return self.without(*hydras), hydras

    @property
    def ranges(self) -> dict[str, Range]:
        """The keys that have several values."""
        return {key: value for key, value in self.items() if isinstance(value, Range)}

    def grid(self) -> list["Request"]:
        """A request for each combination of its ranges' values. The last key varies first."""
        ranges = self.ranges
        for key, each in ranges.items():
            if isinstance(each, Interval) and not each.is_whole:
                raise InputError(f"{key}={literal(each)} is for a search; add hydra/sweeper=optuna")
            if not each.values:
                raise InputError(f"{key}={literal(each)} has no values")
        if math.prod(len(each.values) for each in ranges.values()) > MAX_JOBS:
            raise InputError(f"a sweep is limited to {MAX_JOBS:,} jobs")
        combinations = itertools.product(*(each.values for each in ranges.values()))
        return [self | dict(zip(ranges, values, strict=True)) for values in combinations]


NOTHING = Request()
