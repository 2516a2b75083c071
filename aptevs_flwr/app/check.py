"""`aptevs check`: tries a user's plug-in in a few very small runs, and says what to mend."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from aptevs_flwr.app import runs
from aptevs_flwr.results import folder as files
from aptevs_flwr.runtimes import launch
from aptevs_flwr.runtimes.progress import RunProgress
from aptevs_flwr.settings import sources
from aptevs_flwr.settings.compose import compose
from aptevs_flwr.settings.files import with_method
from aptevs_flwr.settings.request import Request
from aptevs_flwr.settings.schema import Settings
from aptevs_flwr.support.errors import InputError, RunError, describe
from aptevs_flwr.support.offline import cache_home

_ROUNDS = 4
_SMALL = {
    "runtime": "local",
    "runtime.workers": 1,
    "stop.max_rounds": _ROUNDS,
    "stop.patience": 1000,
    "train.edge_rounds": 2,
    "train.epochs": 1,
    "fleet.samples": 40,
    "fleet.cpu_spread": 0.5,
    "train.test_samples": 200,
    "scheduler": "fpevs",
}
_COMPARED = (*files.TABLES, "model.pt")
_SUBMODULE_FILES = ("/__init__.py", ".py")


@dataclass(frozen=True)
class Finding:
    """Something wrong with a plug-in, and how to mend it."""

    fault: str
    remedy: str


def _made_up_images() -> Path:
    """Of Fashion-MNIST's shape, so that a check needs no download."""
    folder = cache_home() / "aptevs" / "check"
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    patterns = rng.uniform(0, 160, (10, 28, 28))
    for split, count in (("train", 1000), ("t10k", 200)):
        labels = np.arange(count) % 10
        images = (patterns[labels] + rng.normal(0, 90, (count, 28, 28))).clip(0, 255)
        for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            path = folder / f"{split}-{kind}-ubyte"
            if not path.exists():
                files.write_atomically(path, header + array.astype(np.uint8).tobytes())
    return folder


def _settings(request: Request, config_dir: Path | None) -> Settings:
    given = with_method(request, config_dir)
    groups = {key.partition(".")[0] for key in given}
    small = dict(_SMALL)
    if groups & {"scheduler", "method"}:
        del small["scheduler"]
    if not groups & {"task", "data_dir"}:
        small["data_dir"] = _made_up_images()
    if "task" in groups:
        small["stop.target"] = 0.9
    if "partition" in groups and "traffic" not in groups:
        small |= {"traffic": "ring", "traffic.vehicles": 40}
    return compose(Request(small) | given, config_dir)


class _Bench:
    """Plays the runs. Another process would import the user's modules anew, and so does this."""

    def __init__(self, settings: Settings, scratch: Path) -> None:
        self.settings = settings
        self.scratch = scratch
        self.count = 0
        code = sources.code_of(settings.as_dict())
        self.modules = {_module_of(file) for digests in code.values() for file in digests}

    def forget_modules(self) -> None:
        for name in self.modules - {"__main__"}:
            sys.modules.pop(name, None)

    def _folder(self) -> Path:
        self.count += 1
        path = self.scratch / str(self.count)
        path.mkdir()
        return path

    def play(self, changes: dict[str, Any], is_split: bool = False, anew: bool = True) -> Path:
        """`is_split` gives edges and vehicles another copy of the modules than the cloud has."""
        if anew:
            self.forget_modules()
        settings = self.settings.replace(changes)
        path = self._folder()
        runs.check_machine(settings)
        experiment = launch.prepare(settings)
        if is_split:
            self.forget_modules()
        launch.run(experiment, settings, path, RunProgress())
        return path

    def play_in_two(self) -> Path:
        rounds = self.settings.stop.max_rounds
        path = self.play({"stop.max_rounds": max(rounds // 2, 1)})
        self.forget_modules()
        runs.resume(path, Request({"stop.max_rounds": rounds}), RunProgress())
        return path


def _module_of(file: str) -> str:
    for ending in _SUBMODULE_FILES:
        file = file.removesuffix(ending)
    return file.replace("/", ".")


def _results(path: Path) -> list[bytes]:
    return [(path / name).read_bytes() for name in _COMPARED if (path / name).exists()]


@contextmanager
def _modules_restored() -> Iterator[None]:
    before = dict(sys.modules)
    try:
        yield
    finally:
        sys.modules.update(before)


def _hard_roads(settings: Settings) -> dict[str, dict[str, Any]]:
    if settings.traffic.kind != "poisson":
        return {}
    sparse = {"traffic.arrival_rate": 0.02, "seed": settings.seed + 1}
    return {"on a road with empty cells": sparse}


def _findings(bench: _Bench) -> Iterator[Finding]:
    first = bench.play({})
    for flag in files.read_summary(first)["flags"]:
        yield Finding(
            f"Its size is not plausible: {flag}.",
            "Count every value, index and scale that the receiver needs, or send less.",
        )
    for road, changes in _hard_roads(bench.settings).items():
        try:
            bench.play(changes)
        except RunError as error:
            yield Finding(f"It fails {road}: {error}.", "Allow for an edge without vehicles.")
    expected = _results(first)
    if expected != _results(bench.play({})):
        yield Finding(
            "One seed gives different results.",
            "Draw only from the generator that it is given (self.rng, fit.rng or rng), and not"
            " from the clock or an unseeded one.",
        )
        return  # no further comparison could tell anything
    if expected != _results(bench.play({}, anew=False)):
        yield Finding(
            "A second run in one process differs from the first.",
            "It keeps something in a global or a class attribute. Make that in start() or"
            " __init__ as an attribute of self, or keep it in fit.state.",
        )
    if expected != _results(bench.play({}, is_split=True)):
        yield Finding(
            "It relies on a global that another process would lack.",
            "Edges and vehicles import your module anew. Pass values as metrics or in a rule's"
            " config, and read the results in learn(feedback).",
        )
    if expected != _results(bench.play_in_two()):
        yield Finding(
            "A resumed run differs from an unbroken one.",
            "Something that it remembers is not in a checkpoint. In the cloud, keep it as an"
            " attribute or return it from state_dict(); on a vehicle, keep it in fit.state or"
            " context.state.",
        )


def check(request: Request, config_dir: Path | None = None) -> str:
    """Raises an InputError with the findings, if there are any."""
    settings = _settings(request, config_dir)
    findings = list[Finding]()
    with tempfile.TemporaryDirectory() as scratch, _modules_restored():
        try:
            findings += _findings(_Bench(settings, Path(scratch)))
        except RunError as error:
            findings.append(
                Finding(
                    f"A run stopped: {describe(error)}.",
                    "Mend that first. APTEVS_TRACEBACK=1 with `aptevs run` shows the traceback.",
                )
            )
    what = repr(request)
    if findings:
        lines = (f"- {each.fault}\n  {each.remedy}" for each in findings)
        raise InputError("\n".join([f"{what} did not pass.", *lines]))
    return (
        f"{what} passed: its answers keep their shapes and limits, one seed gives one result, its"
        " state survives a checkpoint, it needs no global, and its size is plausible."
    )
