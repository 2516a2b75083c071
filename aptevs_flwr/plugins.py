"""Builds what a `_target_` names."""

import inspect
import pkgutil
import sys
from collections.abc import Iterable
from typing import Any

from aptevs_flwr.config import Plugin
from aptevs_flwr.errors import InputError, describe


def add_code_dirs(folders: Iterable[str]) -> None:
    sys.path.extend(folder for folder in folders if folder not in sys.path)


def locate(key: str, plugin: Plugin) -> Any:
    try:
        return pkgutil.resolve_name(plugin.factory or "")
    except Exception as error:
        cause = describe(error)
        if isinstance(error, AttributeError) and inspect.ismodule(error.obj):
            cause = f"{error.obj!r} has no {error.name}; if that is not your file, rename yours"
        raise InputError(f"{key}: cannot import {plugin.factory}: {cause}") from error


def build(key: str, plugin: Plugin, **offered: Any) -> Any:
    """Call the target with its settings, and with those of `offered` that it has a name for."""
    factory = locate(key, plugin)
    try:
        accepted = inspect.signature(factory).parameters
        wanted = {name: value for name, value in offered.items() if name in accepted}
        return factory(**wanted | (plugin.model_extra or {}))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{key}: cannot build {plugin.factory}: {describe(error)}") from error
