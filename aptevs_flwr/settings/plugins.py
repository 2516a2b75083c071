"""Builds what a `_target_` names."""

import difflib
import inspect
import pkgutil
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from aptevs_flwr.settings.base import Plugin, problems_in, validate
from aptevs_flwr.support import offline
from aptevs_flwr.support.errors import InputError, describe


def add_code_dirs(folders: Iterable[str]) -> None:
    sys.path.extend(folder for folder in folders if folder not in sys.path)


def locate(key: str, plugin: Plugin) -> Any:
    offline.switch_off_calls()  # the module may import Flower or Ray
    try:
        return pkgutil.resolve_name(plugin.factory or "")
    except Exception as error:
        cause = describe(error)
        if isinstance(error, AttributeError) and inspect.ismodule(error.obj):
            names = {name.lower(): name for name in dir(error.obj)}
            close = difflib.get_close_matches(str(error.name).lower(), names, 1, 0.8)
            other = "if that is not your file, rename yours"
            hint = f"did you mean {names[close[0]]}?" if close else other
            cause = f"{error.obj!r} has no {error.name}; {hint}"
        raise InputError(f"{key}: cannot import {plugin.factory}: {cause}") from error


def build(key: str, plugin: Plugin, needed: Mapping[str, Any] | None = None, **offered: Any) -> Any:
    """Call the target with its settings, of which those with a `_target_` are built first.

    It also gets those of `offered` that it has a name for, and `needed` even through `**kwargs`.
    """
    factory = locate(key, plugin)
    needed = needed or {}

    def built(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [built(name, part) for part in value]
        if isinstance(value, dict) and "_target_" in value:
            return build(name, validate(Plugin, value, name), needed, **offered)
        return value

    given = {name: built(f"{key}.{name}", v) for name, v in (plugin.model_extra or {}).items()}
    try:
        takes = inspect.signature(factory).parameters
        named = {name: value for name, value in {**offered, **needed}.items() if name in takes}
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values()):
            try:
                return factory(**{**needed, **named, **given})
            except TypeError as error:
                # Whatever gets its keywords may not know one of ours, or be given it already.
                if not any(f"argument '{name}'" in str(error) for name in needed):
                    raise
        return factory(**named | given)
    except InputError:
        raise
    except ValidationError as error:
        raise InputError(problems_in(error, key)) from None
    except Exception as error:
        raise InputError(f"{key}: cannot build {plugin.factory}: {describe(error)}") from error
