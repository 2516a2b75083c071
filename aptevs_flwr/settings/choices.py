"""Which file of each group in conf/ a request means, whichever way it names that."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from aptevs_flwr.settings import flower_project
from aptevs_flwr.settings.base import flatten
from aptevs_flwr.settings.data_formats import data_format
from aptevs_flwr.settings.hydra import CONF, read_yaml
from aptevs_flwr.settings.request import Request
from aptevs_flwr.settings.schema import Settings

GROUPS = {path.name for path in CONF.iterdir() if path.is_dir()} - {"league"}
PLUGIN_GROUPS = {path.parent.name for path in CONF.glob("*/custom.yaml")}
DEFAULT_POLICIES = {
    "selection": "random",
    "allocation": "simple",
    "bandwidth": "even",
    "frequency": "full",
}
_JOINT_SCHEDULERS = ("agent", "constant", "planner_joint", "vremfl")
AUTO = "auto"  # a policy that leaves its part to whoever else has one
_CUSTOM = "custom"
_TABLE = "table"
OWN_CODE = (_CUSTOM, _TABLE)  # choices whose keys only the user's code or data know


@cache
def default_choice(group: str) -> str | None:
    """That of conf/config.yaml."""
    entries = read_yaml(CONF / "config.yaml")["defaults"]
    return next((each[group] for each in entries if isinstance(each, dict) and group in each), None)


@cache
def shipped(group: str, name: str) -> dict[str, Any] | None:
    """The keys of one of our own choices, with those of the choices that it builds on."""
    if name not in (path.stem for path in (CONF / group).glob("*.yaml")):
        return None
    values = read_yaml(CONF / group / f"{name}.yaml")
    bases = [each for each in values.get("defaults", []) if isinstance(each, str)]
    inherited = (shipped(group, base) or {} for base in bases)
    return {key: value for each in (*inherited, values) for key, value in each.items()}


def implied_by(scheduler: Any) -> dict[str, str]:
    """The further choices of one of our schedulers, such as fedbuff's timing."""
    return (shipped("scheduler", str(scheduler)) or {}).get("implies", {})


def implied_by_class(group: str, target: Any) -> dict[str, Any]:
    """What our own choice of this class implies, for a user's file that names it too."""
    choices = (shipped(group, path.stem) or {} for path in sorted(CONF.glob(f"{group}/*.yaml")))
    return next((each.get("implies", {}) for each in choices if each["_target_"] == target), {})


def with_one_name_for_policies(values: dict[str, Any]) -> dict[str, Any]:
    """Where it is known to replace no rule, naming a default policy equals leaving it `auto`."""
    scheduler = values.get("scheduler") or {}
    name = str(scheduler.get("name"))
    ours = shipped("scheduler", name)
    if not ours or ours["_target_"] != scheduler.get("_target_") or name in _JOINT_SCHEDULERS:
        return values
    for group, default in DEFAULT_POLICIES.items():
        policy = values.get(group) or {}
        if policy.get("name") == default and group not in implied_by(name):
            values = values | {group: policy | {"name": AUTO}}
        if group == "allocation" and policy.get("name") not in (default, AUTO):
            break  # it may have rules for the band and the frequency
    return values


def choice_of(section: Mapping[str, Any]) -> str:
    """What a section of the settings is called: its choice, or its class."""
    return section.get("name") or (section.get("_target_") or "").rpartition(".")[2]


def value_of(settings: Settings, key: str) -> Any:
    """What a request would give this key, or this group, to get these settings."""
    flat = flatten(settings.as_dict())
    if key in flat:
        return flat[key]
    own = (flat.get(f"{key}.{leaf}") for leaf in ("name", "_target_", "kind"))
    return next(filter(None, own), default_choice(key))


def _with_app(request: Request) -> Request:
    """`vehicle` may name a Flower app's folder, or its pyproject.toml."""
    value = request.get("vehicle")
    if not value or shipped("vehicle", str(value)) is not None:
        return request
    path = Path(str(value).replace("\\${", "${")).expanduser()
    folder = path.parent if path.name == flower_project.FILE else path
    if "/" not in str(value) and not (folder / flower_project.FILE).is_file():
        return request
    return request | {
        "vehicle": _CUSTOM,
        "vehicle._target_": flower_project.client_app_in(folder),
        "vehicle.folder": folder.resolve(),
    }


def _by_its_keys(group: str, request: Request) -> str | None:
    """The choice that keys such as `partition.kind`, `scheduler.name` or `task.path` tell."""
    if kind := request.get(f"{group}.kind"):
        return str(kind)
    name = str(request.get(f"{group}.name"))
    target = request.get(f"{group}._target_")
    known = shipped(group, name)
    if known is not None and target in (None, known.get("_target_")):
        return name
    return _CUSTOM if target or request.get(f"{group}.path") else None


def _with_plain_choices(request: Request) -> Request:
    for group in sorted(PLUGIN_GROUPS | {"runtime"}):
        choice = request.get(group)
        if isinstance(choice, str) and "." in choice and group in PLUGIN_GROUPS:
            request |= {group: _CUSTOM, f"{group}._target_": choice}
        elif (not choice or f"{group}.kind" in request) and (meant := _by_its_keys(group, request)):
            request = request.without(f"{group}.kind") | {group: meant}
    return request


def _is_table(request: Request) -> bool:
    path = request.get("task.path")
    is_free = not any(key.partition(".")[0] == "partition" for key in request)
    return bool(path) and is_free and data_format(Path(str(path)).expanduser()) in ("table", "leaf")


def with_choices(request: Request, is_own_method: bool) -> Request:
    """The same request, in which each choice that it means stands under its group's name."""
    request = _with_plain_choices(_with_app(request))
    if request.get("task") == _CUSTOM and _is_table(request):
        request |= {"task": _TABLE}
    has_arguments = any(key.startswith("vehicle.initial.") for key in request)
    if has_arguments and (initial := request.get("vehicle.initial")):
        request = request.without("vehicle.initial") | {"vehicle.initial._target_": initial}
    method = str(request.get("method"))
    if not is_own_method and method != _CUSTOM and shipped("scheduler", method):
        request = Request({"scheduler": method} | implied_by(method)) | request
    return request
