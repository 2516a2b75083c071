"""Traces in XML: SUMO's floating-car data and full output, and GPX tracks."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import IO, Any
from xml.parsers import expat

import numpy as np

from aptevs_flwr.road.traces.samples import CHUNK, Samples, Source
from aptevs_flwr.tables.files import MAX_LINE_LENGTH
from aptevs_flwr.tables.times import seconds

_GEO = re.compile(r'fcd-output\.geo\s+value="true"')


class _Handler:
    reading = "SUMO's XML"

    def __init__(self) -> None:
        self.root = ""
        self.time_s = float("nan")
        self.degrees = False
        self.ids: list[str] = []
        self.rows: list[tuple[float, ...]] = []

    def element(self, name: str, values: dict[str, str]) -> None:
        self.root = self.root or name
        if name == "vehicle":
            numbers = (values["x"], values["y"], values.get("speed"))
            self.rows.append((self.time_s, *(float(text or "nan") for text in numbers)))
            self.ids.append(values["id"])
        elif name == "timestep":
            self.time_s = seconds(values["time"])
        elif name == "data" and "timestep" in values:
            self.time_s = seconds(values["timestep"])

    def comment(self, text: str) -> None:
        self.degrees |= bool(_GEO.search(text))

    def entity(self, *declaration: Any) -> None:
        raise ValueError("it declares an XML entity, which is refused")

    def take(self, scales: dict[str, float]) -> Samples:
        factors = [scales.get(key, 1) for key in ("time", "x", "y", "speed")]
        time_s, x, y, speed_mps = (np.array(self.rows).reshape(-1, 4) * factors).T
        ids = self.ids
        self.ids = []
        self.rows = []
        source = Source(self.reading, self.degrees, position_m=scales.get("x", 1))
        return Samples(ids, time_s, x, y, speed_mps, source)


class _GpxHandler(_Handler):
    """Each track is a vehicle."""

    reading = "GPX tracks"

    def __init__(self) -> None:
        super().__init__()
        self.degrees = True
        self.tracks = 0
        self.text = ""
        self.point: list[float] = []

    def element(self, name: str, values: dict[str, str]) -> None:
        self.root = self.root or name
        self.text = ""
        self.tracks += name == "trk"
        if name == "trkpt":
            self.point = [np.nan, float(values["lon"]), float(values["lat"]), np.nan]

    def characters(self, text: str) -> None:
        self.text = (self.text + text)[:200]

    def end(self, name: str) -> None:
        if name == "time" and self.point:
            moment = datetime.fromisoformat(self.text.strip())
            self.point[0] = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        elif name == "trkpt":
            self.rows.append(tuple(self.point))
            self.ids.append(f"track{self.tracks}")


def read(file: IO[bytes], is_gpx: bool, scales: dict[str, float]) -> Iterator[Samples]:
    """Only `vehicle` elements count: persons and containers do not."""
    handler = _GpxHandler() if is_gpx else _Handler()
    parser = expat.ParserCreate()
    if isinstance(handler, _GpxHandler):
        parser.CharacterDataHandler = handler.characters
        parser.EndElementHandler = handler.end
    parser.StartElementHandler = handler.element
    parser.CommentHandler = handler.comment
    parser.EntityDeclHandler = handler.entity
    block = file.read(1 << 18).lstrip()
    fed = 0
    try:
        while block:
            parser.Parse(block)
            fed += len(block)
            if fed - parser.CurrentByteIndex > MAX_LINE_LENGTH:
                raise ValueError(f"a tag or comment is longer than {MAX_LINE_LENGTH:,} bytes")
            if len(handler.ids) >= CHUNK:
                yield handler.take(scales)
            block = file.read(1 << 18)
        parser.Parse(b"", True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        if isinstance(error, expat.ExpatError):
            raise ValueError(f"the XML is cut off or malformed: {error}") from None
        cause = f"no attribute {error}" if isinstance(error, KeyError) else error
        hint = "" if handler.root in ("", "fcd-export", "gpx") else "; expected SUMO's --fcd-output"
        raise ValueError(f"line {parser.CurrentLineNumber}: {cause}{hint}") from None
    yield handler.take(scales)
