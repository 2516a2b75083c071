"""The upload rates in a log of iperf 2 or 3, as text or as JSON.

A log may hold many tests, and may be the client's or the server's. The client is the vehicle.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from aptevs_flwr.tables import files

_ROW = re.compile(
    r"\[ *(?P<stream>\*?\w+)\](?:\[(?P<role>[\w-]+)\])? +(?P<start>[\d.]+)- *(?P<end>[\d.]+) +sec"
    r" .{1,40}? (?P<rate>[\d.]+) (?P<prefix>[KMGT]?)(?P<unit>bits|Bytes)/sec(?P<rest>.*)"
)
_JSON_START = re.compile(r"^[ \t\[,]*\{", re.MULTILINE)
_CLIENT = re.compile(r"Connecting to host|Client connecting to")
_SERVER = re.compile(r"Server listening on|Accepted connection from")
_CONNECTED = re.compile(r"\] local .* connected ")
_LOSSES = re.compile(r" ms +(\d+)/ *(\d+)")  # only UDP's receiver knows them
_DOWNLOAD_ROLES = ("RX-C", "TX-S")

# Why a test gives no upload rate.
_DOWNLOAD = "the server sent, so these are download rates"
_OFFERED = "it has only the rate that UDP offered, and not the one that arrived"
_EMPTY = "it measured nothing"

Outcome = list[float] | str  # a test's rates in bit/s, or why it has none


class _Row(NamedTuple):
    stream: str
    role: str
    start_s: float
    end_s: float
    rate_bps: float
    rest: str
    is_total: bool = False


@dataclass
class _Test:
    of_server: bool = False
    is_version_3: bool = False
    is_udp: bool = False
    is_reversed: bool = False
    rows: list[_Row] = field(default_factory=list)
    latest: dict[str, _Row] = field(default_factory=dict)  # of each stream

    def successor(self, **changes: Any) -> "_Test":
        """The next test of the same program."""
        return replace(self, rows=[], latest={}, **changes)

    def marked(self, row: _Row) -> _Row:
        """Version 2 labels no total. It spans the intervals before it, or is the server's word."""
        before = self.latest.get(row.stream)
        is_labelled = "sender" in row.rest or "receiver" in row.rest
        if is_labelled or not before or row.start_s:
            return row._replace(is_total=is_labelled)
        spans_intervals = before.start_s > 0 and row.end_s >= 0.99 * before.end_s
        is_report = bool(_LOSSES.search(row.rest)) and not _LOSSES.search(before.rest)
        return row._replace(is_total=spans_intervals or is_report)

    def starts_anew(self, row: _Row) -> bool:
        return row.stream in self.latest and not row.start_s and not row.is_total

    def _server_sends(self) -> bool:
        """Version 3's server does not say so, but only a sender counts retries or datagrams."""
        if not (self.of_server and self.is_version_3) or any(row.role for row in self.rows):
            return False
        moved = [row for row in self.rows if row.rate_bps]
        intervals = [row for row in moved if not row.is_total]
        if any(re.match(r" +\d+( |$)", row.rest) for row in intervals):
            return True
        labels = " ".join(row.rest for row in moved)
        return "sender" in labels and "receiver" not in labels

    def outcome(self) -> Outcome:
        if self.is_reversed or self._server_sends():
            return _DOWNLOAD
        rows = [row for row in self.rows if row.role not in _DOWNLOAD_ROLES]
        if self.is_udp:
            rows = [row for row in rows if _LOSSES.search(row.rest) and "sender" not in row.rest]
        if self.is_udp and self.is_version_3 and not self.of_server:
            rows = list(map(_as_arrived, rows))
        if not rows:
            return _OFFERED if self.is_udp else _DOWNLOAD
        intervals = [row for row in rows if not row.is_total]
        received = [row for row in rows if "receiver" in row.rest]
        rows = intervals or received or rows
        sums = [row for row in rows if row.stream == "SUM"]
        if sums or len({row.stream for row in rows}) == 1:
            return [row.rate_bps for row in sums or rows]
        return _summed(rows)


def _as_arrived(row: _Row) -> _Row:
    """Up to version 3.1, the client's total has its own rate beside the server's losses."""
    losses = _LOSSES.search(row.rest)
    if not losses or "receiver" in row.rest:
        return row
    lost, sent = map(int, losses.groups())
    return row._replace(rate_bps=row.rate_bps * (1 - lost / max(sent, 1)))


def _summed(rows: list[_Row]) -> list[float]:
    """Parallel streams share the link."""
    by_start: dict[float, float] = {}
    for row in rows:
        by_start[row.start_s] = by_start.get(row.start_s, 0) + row.rate_bps
    return list(by_start.values())


def _row_in(line: str) -> _Row | None:
    found = _ROW.search(line)
    if not found or "omitted" in found["rest"]:
        return None
    power = " KMGT".index(found["prefix"] or " ")
    unit_bits = 1000**power if found["unit"] == "bits" else 8 * 1024**power
    return _Row(
        stream=found["stream"],
        role=found["role"] or "",
        start_s=float(found["start"]),
        end_s=float(found["end"]),
        rate_bps=float(found["rate"]) * unit_bits,
        rest=found["rest"],
    )


def _own_lines(text: str) -> Iterator[str]:
    """Without the server's copy of a test, which --get-server-output adds."""
    is_copy = False
    for line in text.splitlines():
        is_copy = "Server output:" in line or (is_copy and not _CLIENT.search(line))
        if not is_copy:
            yield line


def _text_outcomes(text: str) -> list[Outcome]:
    if "Client connecting to" in text and re.search("Server listening on (TCP|UDP)", text):
        raise ValueError(
            "iperf ran both ways (--dualtest or --tradeoff), and does not say which is the upload"
        )
    tests = [_Test()]
    for line in _own_lines(text):
        if _CLIENT.search(line) or _SERVER.search(line):
            is_version_3 = not re.search("(TCP|UDP) port", line)
            tests.append(_Test(of_server=bool(_SERVER.search(line)), is_version_3=is_version_3))
        elif _CONNECTED.search(line) and tests[-1].rows:
            tests.append(tests[-1].successor(is_reversed=False))
        test = tests[-1]
        test.is_reversed |= "Reverse mode" in line or "(reverse)" in line
        test.is_udp |= bool(re.search("UDP port|[Dd]atagrams", line) or _LOSSES.search(line))
        row = _row_in(line)
        if row and not row.stream.startswith("*"):
            row = test.marked(row)
            if test.starts_anew(row):
                test = test.successor()
                tests.append(test)
            test.rows.append(row)
            test.latest[row.stream] = row
    return [test.outcome() for test in tests if test.rows or test.is_reversed]


def _documents(text: str) -> Iterator[dict[str, Any]]:
    """One for each test. --logfile appends them, and --json-stream writes a line for each part."""
    decoder = json.JSONDecoder()
    streamed: dict[str, Any] = {}
    place = 0
    while (start := text.find("{", place)) >= 0:
        document, place = decoder.raw_decode(text, start)
        event = document.get("event")
        if not event:
            yield document
        elif event == "start":
            yield from [streamed] if streamed else []
            streamed = {"start": document["data"], "intervals": []}
        elif event == "interval":
            streamed["intervals"].append(document["data"])
        elif event == "end":
            streamed["end"] = document["data"]
    yield from [streamed] if streamed else []


def _json_outcome(test: dict[str, Any]) -> Outcome:
    options = test["start"].get("test_start", {})
    sums = [each["sum"] for each in test["intervals"] if not each["sum"].get("omitted")]
    if not sums:
        return _EMPTY
    of_server = "accepted_connection" in test["start"]
    if options.get("reverse") or sums[0].get("sender") == of_server:
        return _DOWNLOAD
    if options.get("protocol") != "UDP" or "lost_packets" in sums[0]:
        return [each["bits_per_second"] for each in sums]
    end = test.get("end", {})
    if "sum_received" in end:
        return [end["sum_received"]["bits_per_second"]]
    if "lost_percent" in end.get("sum", {}):
        return [end["sum"]["bits_per_second"] * (1 - end["sum"]["lost_percent"] / 100)]
    return _OFFERED


def _json_outcomes(text: str) -> list[Outcome]:
    try:
        return list(map(_json_outcome, _documents(text)))
    except (KeyError, TypeError, AttributeError):
        raise files.OtherKind("it lacks the `start` and `intervals` of iperf3's JSON") from None


def is_log(head: str) -> bool:
    """Whether a file that begins so is iperf's, or else some JSON."""
    return bool(_JSON_START.search(head) or _ROW.search(head))


def read(text: str) -> tuple[np.ndarray, str]:
    """The upload rates in bit/s, and their source in words."""
    is_json = _JSON_START.search(text) and (not _ROW.search(text) or '"intervals"' in text)
    outcomes = _json_outcomes(text) if is_json else _text_outcomes(text)
    uploads = [outcome for outcome in outcomes if isinstance(outcome, list)]
    left_out = Counter(outcome for outcome in outcomes if isinstance(outcome, str))
    if not uploads:
        raise ValueError(f"iperf measured no upload: {'; '.join(left_out) or _EMPTY}")
    source = f"{len(uploads)} of iperf's tests" if len(outcomes) > 1 else "iperf's intervals"
    source += "".join(f" (without {count} where {cause})" for cause, count in left_out.items())
    return np.array([rate for rates in uploads for rate in rates], float), source
