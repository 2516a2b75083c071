"""All that we ask of Hydra: its grammar, its choice of files in conf/, and its launchers.

Its public interface neither composes thousands of jobs quickly nor launches stored ones, so this
file uses its internals. No other does.
"""

import copy
import difflib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, RangeSweep
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus, setup_globals
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import HydraContext, RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from aptevs_flwr.settings.ranges import Choices, Interval, Range
from aptevs_flwr.support.errors import InputError

_PACKAGE = Path(__file__).parent.parent
# A wheel holds conf/ inside the package, a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
MAX_VALUES = 20_000
_MAIN = "config"


@contextmanager
def _worded_errors() -> Iterator[None]:
    """Hydra's errors advise on Hydra. These name the key and the cause."""
    try:
        yield
    except MissingConfigException as error:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        close = difflib.get_close_matches(choice.lower(), error.options or [], 1)
        hint = f"did you mean {close[0]}? Or " if close else ""
        options = ", ".join(error.options or [])
        raise InputError(f"{group}={choice} does not exist; {hint}choose from {options}") from None
    except OverrideParseException as error:
        raise InputError(f"cannot read {error.override!r}; settings are key=value") from None
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    except (HydraException, yaml.YAMLError) as error:
        raise InputError(str(error).splitlines()[0]) from None


def _loader(config_dir: Path | None = None) -> ConfigLoaderImpl:
    search_path = create_config_search_path(str(CONF))
    if config_dir:
        if not config_dir.is_dir():
            raise InputError(f"--config-dir {config_dir} is not a folder")
        search_path.prepend("user", f"file://{config_dir.resolve()}", SearchPathQuery("schema"))
    return ConfigLoaderImpl(search_path)


@cache
def _parsed(word: str) -> Any:
    with _worded_errors():
        return OverridesParser.create().parse_override(word)


def _range_of(word: str, config_dir: Path | None) -> Range:
    override = _parsed(word)
    sweep = override.value()
    is_log = "log" in getattr(sweep, "tags", ())  # a glob has none
    if isinstance(sweep, IntervalSweep):
        ends: Any = {"low": sweep.start, "high": sweep.end}
        return Interval(**ends, is_log=is_log, is_whole=isinstance(sweep.start, int))
    is_counted = isinstance(sweep, RangeSweep) and sweep.step == 1 and not sweep.shuffle
    if is_counted and isinstance(sweep.start, int):
        return Interval(low=sweep.start, high=int(sweep.stop) - 1, is_log=is_log, is_whole=True)
    with _worded_errors():
        if "glob(" in word:
            override.config_loader = _loader(config_dir)
        texts = islice(override.sweep_string_iterator(), MAX_VALUES + 1)
        return Choices(tuple(_parsed(f"key={text}").value() for text in texts))


def value_in(word: str, config_dir: Path | None = None) -> Any:
    """Of `key=value` in Hydra's grammar. Several values come as a `Range`."""
    override = _parsed(word)
    return _range_of(word, config_dir) if override.is_sweep_override() else override.value()


def interpolated(values: dict[str, Any], key: str) -> Any:
    """The value at this dotted key, with references such as `runs/${seed}` filled in."""
    with _worded_errors():
        found = OmegaConf.select(OmegaConf.create(values), key)
        return OmegaConf.to_container(found, resolve=True) if OmegaConf.is_config(found) else found


def read_yaml(path: Path) -> dict[Any, Any]:
    """As Hydra reads its own files, in which `1e-5` is a number."""
    try:
        values = OmegaConf.to_container(OmegaConf.create(path.read_text("utf-8-sig")))
    except (OSError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path}: expected `key: value` lines")
    return values


class File(NamedTuple):
    """One of the YAML files that a job's choices bring in."""

    path: str
    package: str  # the dotted key under which its keys go


class ConfigFiles:
    """conf/, and before it a user's folder of the same form."""

    def __init__(self, config_dir: Path | None) -> None:
        self._has_own = bool(config_dir)
        self._repository = CachingConfigRepository(_loader(config_dir).repository)
        self.is_group = cache(self._repository.group_exists)
        self.exists = cache(self._repository.config_exists)
        self._by_group = cache(self._ask_hydra)
        self._content = cache(self._read)

    def _read(self, path: str) -> Any:
        found = self._repository.load_config(path)
        return OmegaConf.to_container(found and found.config)

    def content(self, file: File) -> dict[str, Any]:
        """A copy of its keys, nested as in the settings."""
        content = copy.deepcopy(self._content(file.path))
        for key in reversed(file.package.split(".") if file.package else []):
            content = {key: content}
        return content

    def _ask_hydra(self, words: tuple[str, ...]) -> dict[str, list[File]]:
        with _worded_errors():
            overrides = list(map(_parsed, words))
            listed = create_defaults_list(self._repository, _MAIN, overrides, False, False).defaults
        parents = {entry.config_path: entry.parent for entry in listed}
        files: dict[str, list[File]] = {}
        for entry in listed:
            top = path = entry.config_path or ""
            while parents.get(top) not in (_MAIN, "<root>", None):
                top = str(parents[top])
            files.setdefault(top.partition("/")[0], []).append(File(path, entry.package or ""))
        return files

    def chosen(self, words: tuple[str, ...]) -> list[File]:
        """The files for choices such as `scheduler=fpevs`, in the order in which they merge."""
        if self._has_own:  # a user's files may depend on each other in any way
            return [file for files in self._by_group(words).values() for file in files]
        # Hydra is slow, so it is asked about each of our own choices alone.
        default = self._by_group(())
        by_group = dict(default)
        alone = {word.partition("=")[0]: self._by_group((word,)) for word in words}
        for found in alone.values():
            by_group |= {group: files for group, files in found.items() if files != default[group]}
        by_group |= {group: found[group] for group, found in alone.items()}
        return [file for files in by_group.values() for file in files]


class Launcher:
    """The launcher that some `hydra/launcher=` and `hydra.launcher.` words name."""

    def __init__(self, words: Sequence[str]) -> None:
        with _worded_errors():
            setup_globals()
            self._config = _loader().load_configuration("launcher", list(words), RunMode.MULTIRUN)
        self.options = self._config.hydra.launcher

    def launch(self, work: Callable[[Any], Any], jobs: list[list[str]]) -> list[Any]:
        """Calls `work` with each job's config, wherever the launcher runs it, for its result."""
        context = HydraContext(_loader(), Callbacks(self._config))
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=work, config=self._config
        )
        return [returned.return_value for returned in launcher.launch(jobs, 0)]


def as_returned(result: Any) -> Any:
    """A job's result, as a launcher expects it from the job itself."""
    return JobReturn(status=JobStatus.COMPLETED, _return_value=result)
