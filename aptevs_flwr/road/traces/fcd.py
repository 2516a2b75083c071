"""SUMO's floating-car data, as XML."""

import re
from collections.abc import Iterator
from typing import IO, Any
from xml.parsers import expat

import numpy as np

from aptevs_flwr.road.traces.samples import CHUNK, MAX_LINE_LENGTH, Samples, seconds

_GEO = re.compile(r'fcd-output\.geo\s+value="true"')


class _Handler:
    def __init__(self) -> None:
        self.root, self.time_s, self.degrees = "", float("nan"), False
        self.ids: list[str] = []
        self.rows: list[tuple[float, ...]] = []

    def element(self, name: str, values: dict[str, str]) -> None:
        self.root = self.root or name
        if name == "vehicle":
            speed = values.get("speed") or "nan"
            self.rows.append((self.time_s, float(values["x"]), float(values["y"]), float(speed)))
            self.ids.append(values["id"])
        elif name == "timestep":
            self.time_s = seconds(values["time"])

    def comment(self, text: str) -> None:
        self.degrees |= bool(_GEO.search(text))

    def entity(self, *declaration: Any) -> None:
        raise ValueError("it declares an XML entity, which is refused")

    def take(self) -> Samples:
        time_s, x, y, speed_mps = np.array(self.rows).reshape(-1, 4).T
        ids, self.ids, self.rows = self.ids, [], []
        return Samples(ids, time_s, x, y, speed_mps, self.degrees)


def read(file: IO[bytes]) -> Iterator[Samples]:
    """Only `vehicle` elements count: persons and containers do not."""
    handler, parser = _Handler(), expat.ParserCreate()
    parser.StartElementHandler, parser.CommentHandler = handler.element, handler.comment
    parser.EntityDeclHandler = handler.entity
    block, fed = file.read(1 << 18).lstrip(), 0
    try:
        while block:
            parser.Parse(block)
            fed += len(block)
            if fed - parser.CurrentByteIndex > MAX_LINE_LENGTH:
                raise ValueError(f"a tag or comment is longer than {MAX_LINE_LENGTH:,} bytes")
            if len(handler.ids) >= CHUNK:
                yield handler.take()
            block = file.read(1 << 18)
        parser.Parse(b"", True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        if isinstance(error, expat.ExpatError):
            raise ValueError(f"the XML is cut off or malformed: {error}") from None
        cause = f"no attribute {error}" if isinstance(error, KeyError) else error
        hint = "" if handler.root in ("", "fcd-export") else "; expected SUMO's --fcd-output"
        raise ValueError(f"line {parser.CurrentLineNumber}: {cause}{hint}") from None
    yield handler.take()
