"""This machine's power, where Linux reports it."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

SYSTEM = Path("/sys/class")
_WHOLE_BOARD = ("VDD_IN", "POM_5V_IN")  # the input of a Jetson


def _number(path: Path) -> float:
    return float(path.read_text())


def _from_rapl(system: Path) -> Callable[[], float] | None:
    """The processors' packages, from their counters of energy."""
    zones = [zone for zone in system.glob("powercap/intel-rapl:*") if zone.name.count(":") == 1]
    zones = [zone for zone in zones if (zone / "name").read_text().startswith("package")]
    last = [time.monotonic(), *(_number(zone / "energy_uj") for zone in zones)]

    def watts() -> float:
        now = [time.monotonic(), *(_number(zone / "energy_uj") for zone in zones)]
        spans = (_number(zone / "max_energy_range_uj") for zone in zones)
        used = sum((b - a) % span for a, b, span in zip(last[1:], now[1:], spans, strict=True))
        seconds = now[0] - last[0]
        last[:] = now
        return used / 1e6 / seconds

    return watts if zones else None


def _from_board(system: Path) -> Callable[[], float] | None:
    for label in sorted(system.glob("hwmon/*/in*_label")):
        if label.read_text().strip() in _WHOLE_BOARD:
            number = label.name.removeprefix("in").removesuffix("_label")
            volts, amperes = (label.with_name(f"{kind}{number}_input") for kind in ("in", "curr"))
            return lambda: _number(volts) * _number(amperes) / 1e6
    return None


def meter(system: Path = SYSTEM) -> Callable[[], float] | None:
    """It returns the watts since it was last asked, or at this moment."""
    for find in (_from_board, _from_rapl):
        with suppress(OSError, ValueError):  # only root may read some
            if found := find(system):
                return found
    return None
