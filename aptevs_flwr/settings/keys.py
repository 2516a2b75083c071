"""Asks the schema what each dotted key is for."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel

from aptevs_flwr.settings.base import flatten
from aptevs_flwr.settings.schema import Settings
from aptevs_flwr.settings.uses import Argument, Use


def sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """The sections that a field of this type may hold."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for part in get_args(annotation):
        yield from sections_in(part)


def _declarations(section: type[BaseModel], prefix: str) -> Iterator[tuple[str, Use]]:
    for name, field in section.model_fields.items():
        key = prefix + (field.alias or name)
        for mark in field.metadata:
            if isinstance(mark, Use):
                yield key, mark
            elif isinstance(mark, Argument):
                yield f"{key}.{mark.name}", mark.use
        for inner in sections_in(field.annotation):
            yield from _declarations(inner, f"{key}.")


DECLARED = dict(_declarations(Settings, ""))


@cache
def use_of(key: str) -> Use:
    """A key without a declaration of its own has its section's. An unknown one has none."""
    while key and key not in DECLARED:
        key = key.rpartition(".")[0]
    return DECLARED.get(key, Use(0))


def declared_as(use: Use) -> list[str]:
    """The keys and sections that have any of these uses."""
    return [key for key, declared in DECLARED.items() if declared & use]


def part_of(settings: Settings | Mapping[str, Any], use: Use) -> dict[str, Any]:
    """Those of the settings that have any of these uses, under their dotted keys.

    Two jobs are the same method exactly when their parts for `Use.METHOD` are equal.
    """
    values = settings.as_dict() if isinstance(settings, Settings) else settings
    return {key: value for key, value in flatten(values).items() if use_of(key) & use}


def first_difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
    return next((key for key in {**one, **other} if one.get(key) != other.get(key)), None)


def may_change(key: str) -> bool:
    """Whether a resumed run may change it. The finished rounds are then as they would have been."""
    return bool(use_of(key) & (Use.RESUMABLE | Use.LIMIT | Use.PATH)) and key != "out"
