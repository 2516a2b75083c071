"""Columns that say they are longitude and latitude. They are never taken for metres."""

import numpy as np

_SCALES = {"e6": 1e-6, "e7": 1e-7}
_FULL_TURN = 360
_NO_FIX = 0.001  # degrees from (0, 0)
_NAMES = {"nmea": "NMEA's ddmm.mmmm", "e6": "millionths of a degree", "e7": "1e-7 degrees"}


def on_globe(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    return (abs(lon) <= 180) & (abs(lat) <= 90)


def is_fix(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """A receiver without a fix reports (0, 0), or a place off the globe."""
    return on_globe(lon, lat) & (np.hypot(lon, lat) > _NO_FIX)


def _from_nmea(values: np.ndarray) -> np.ndarray:
    """NaN where the minutes reach 60."""
    whole, minutes = np.divmod(abs(values), 100)
    return np.where(minutes < 60, np.sign(values) * (whole + minutes / 60), np.nan)


def _is_nmea(lon: np.ndarray, lat: np.ndarray) -> bool:
    """Every row has its form, and none could be degrees that are swapped or counted to 360."""
    has_form = on_globe(_from_nmea(lon), _from_nmea(lat)).all()
    has_decimals = (lon % 1).any() or (lat % 1).any()
    is_no_degree = (np.maximum(abs(lon), abs(lat)) > _FULL_TURN).all()
    return bool(has_form and has_decimals and is_no_degree)


class Notation:
    """Turns a file's angles into degrees, chunk by chunk, as its first fixes settled."""

    def __init__(self, name: str | None = None, remedy: str = "write them as degrees") -> None:
        self.name = name
        self.remedy = remedy

    @property
    def reading(self) -> str:
        """In words; empty for plain degrees."""
        return f" (as {_NAMES[self.name]})" if self.name in _NAMES else ""

    def _settled(self, lon: np.ndarray, lat: np.ndarray) -> str:
        if 2 * on_globe(lon, lat).sum() > len(lon):
            return "lonlat"
        if _is_nmea(lon, lat):
            return "nmea"
        first = on_globe(lon, lat).argmin()
        hint = "are the two swapped? If not, " if on_globe(lat, lon).all() else ""
        raise ValueError(
            f"longitude {lon[first]:.10g} and latitude {lat[first]:.10g} are not on the globe;"
            f" {hint}{self.remedy}"
        )

    def __call__(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_filled = np.isfinite(lon + lat) & ((lon != 0) | (lat != 0))
        if not self.name and is_filled.any():
            self.name = self._settled(lon[is_filled], lat[is_filled])
        if self.name == "nmea":
            return _from_nmea(lon), _from_nmea(lat)
        scale = _SCALES.get(self.name or "", 1)
        return lon * scale, lat * scale
