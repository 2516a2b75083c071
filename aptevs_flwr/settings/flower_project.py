"""What a Flower app's pyproject.toml declares."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aptevs_flwr.settings.base import flatten
from aptevs_flwr.support.errors import InputError

FILE = "pyproject.toml"


@dataclass(frozen=True, kw_only=True)
class FlowerProject:
    """Its two apps as `module:name`, and its run config under dotted keys."""

    client_app: str | None = None
    server_app: str | None = None
    run_config: dict[str, Any] = field(default_factory=dict)


def read_project(folder: Path) -> FlowerProject:
    try:
        found = flatten(tomllib.loads((folder / FILE).read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(f"vehicle: {folder / FILE}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"vehicle: {folder / FILE}: {error}") from None
    prefix = "tool.flwr.app.config."
    return FlowerProject(
        client_app=found.get("tool.flwr.app.components.clientapp"),
        server_app=found.get("tool.flwr.app.components.serverapp"),
        run_config={k.removeprefix(prefix): v for k, v in found.items() if k.startswith(prefix)},
    )


def client_app_in(folder: Path) -> str:
    name = read_project(folder).client_app
    if not isinstance(name, str):
        raise InputError(
            f"vehicle: {folder / FILE} names no clientapp under [tool.flwr.app.components]"
        )
    return name
