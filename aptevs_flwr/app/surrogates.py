"""The commands `aptevs surrogate` and `aptevs pretrain`."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from aptevs_flwr.app import progress
from aptevs_flwr.learning.engines.determinism import fixed_arithmetic
from aptevs_flwr.results import folder as files
from aptevs_flwr.results.loading import Run, Sweep, read_folder
from aptevs_flwr.runtimes import launch
from aptevs_flwr.settings.compose import compose
from aptevs_flwr.settings.request import Request
from aptevs_flwr.support.errors import InputError
from aptevs_flwr.surrogate import model, pretraining

_FEWEST_ROADS = 10


def _check_free(out: Path) -> None:
    if out.exists():
        raise InputError(f"--out {out} exists; remove it, or name another file")
    if not out.parent.is_dir():
        raise InputError(f"--out {out}: there is no folder {out.parent}")


def _write(out: Path, document: BaseModel) -> None:
    files.write_atomically(out, document.model_dump_json().encode() + b"\n")


@fixed_arithmetic()
def fit(folders: Sequence[Path], out: Path) -> str:
    _check_free(out)
    runs = list[Run]()
    lines = list[str]()
    for found in map(read_folder, folders):
        runs += found.runs.values() if isinstance(found, Sweep) else [found]
        lines += [f"Skipped: {reason}" for reason in getattr(found, "skipped", {}).values()]
    fitted = model.fit(runs)
    _write(out, fitted)
    lines.append(f"Wrote the surrogate {out}, from {fitted.rounds:,} rounds of {fitted.runs} runs.")
    lines.append("It knows rounds within these ranges, and only guesses beyond them:")
    lines += [f"  {key:<11} {low:.3g} to {high:.3g}" for key, (low, high) in fitted.seen.items()]
    return "\n".join(lines)


@fixed_arithmetic()
def pretrain(surrogate: Path, request: Request, roads: int, out: Path) -> str:
    _check_free(out)
    if roads < _FEWEST_ROADS:
        raise InputError(f"--roads {roads}: it needs at least {_FEWEST_ROADS}")
    fitted = model.read(surrogate)
    settings = compose(request | {"scheduler": "fixed", "scheduler.m": 1, "scheduler.n": 1})
    if settings.traffic.kind != "poisson" or settings.road.sites or settings.cost.beta:
        raise InputError(
            "pretraining draws its own roads and prices; drop traffic, road.sites, prices and"
            " cost.beta"
        )
    fitted.check_fits(settings)
    real = launch.prepare(settings)
    with progress.live_bar(progress.console()) as bar:
        networks = pretraining.pretrain(
            fitted,
            real,
            settings,
            roads,
            lambda roads: bar.track(roads, description="surrogate roads"),
        )
    _write(out, networks)
    return (
        f"Wrote {out}, from {networks.training['rounds']:,} surrogate rounds on {roads:,} roads."
        f" Use it with scheduler=aptevs_pretrained scheduler.networks_file={out}"
    )
