"""python benchmarks/fuzz.py [SECONDS]: feeds damaged files to every reader of ours.

A reader may read a file or refuse it with an InputError. Any other error, a warning or a slow
answer is a fault, and that file is kept under runs/fuzz/.
"""

import json
import random
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import spellings

from aptevs_flwr import InputError
from aptevs_flwr.learning.data import data_files, partitions
from aptevs_flwr.road.channels.rate_file import read_rates
from aptevs_flwr.road.traces.reading import read_trace
from aptevs_flwr.settings.learning import DataFile
from aptevs_flwr.support.errors import describe
from aptevs_flwr.tables.sites import read_sites

SLOW_S = 2
SCRAPS = [*',;\t|"\n\r -:.()[]{}<>$\0', "nan", "inf", "1e999", "-1", "9" * 25, "é", "null", "true"]
MOVES = "".join(f'$ns_ at {t} "$node_(0) setdest {9 * t} 0 9"\n' for t in range(5))
STEPS = "".join(
    f'<timestep time="{t}"><vehicle id="a" x="{t}" y="0"/></timestep>' for t in range(4)
)
POINT = '<trkpt lat="60" lon="10.000{0}"><time>2024-05-01T08:00:0{0}Z</time></trkpt>'
INTERVALS = [{"sum": {"bits_per_second": 1e6}}] * 3
USERS = {"user_data": {name: {"x": [[1, 2], [3, 4], [5, 6]], "y": [0, 1, 0]} for name in "ab"}}
IPERF = "[ ID] Interval\n[  5]   0.00-1.00   sec  1.19 MBytes  10.0 Mbits/sec\n"


def trace(path):
    return read_trace(path).describe()


def rates(path):
    return read_rates(path, None, None, {}).describe()


def data(path):
    return data_files.read(path, path.suffix == ".json", DataFile(), True, "train")


# A file's ending, its reader, and a sound file or what makes one.
READERS = [
    ("csv", trace, lambda rng: spellings.trace(rng)[0]),
    ("tcl", trace, f"$node_(0) set X_ 0\n$node_(0) set Y_ 0\n{MOVES}"),
    ("xml", trace, f"<fcd-export>{STEPS}</fcd-export>"),
    ("gpx", trace, f"<gpx><trk>{''.join(map(POINT.format, range(4)))}</trk></gpx>"),
    ("csv", rates, lambda rng: spellings.rates(rng)[0]),
    ("txt", rates, IPERF),
    ("json", rates, json.dumps({"start": {"test_start": {}}, "intervals": INTERVALS})),
    ("up", rates, "1\n5\n5\n900\n1700\n"),
    ("csv", lambda path: read_sites(path, None, {}), "radio,lon,lat\nLTE,7.1,51\nGSM,7.2,52\n"),
    ("csv", data, "car,a,b,label\n" + "x,1,2.5,on\ny,3,4,off\n" * 4),
    ("json", data, json.dumps(USERS)),
    (
        "json",
        lambda p: partitions.named_shards(partitions.read_shards(p), ""),
        '{"a":[0],"b":[1,2]}',
    ),
]


def damaged(content, rng):
    for _ in range(rng.randint(1, 4)):
        first = rng.randrange(len(content) + 1)
        last = first + rng.choice([0, 1, 1, 3, 20, len(content)])
        piece = rng.choice([b"", 2 * content[first:last], *[rng.choice(SCRAPS).encode()] * 3])
        content = content[:first] + piece + content[last:]
    return content


def main():
    warnings.simplefilter("error")
    end_s, counts, faults = (
        time.monotonic() + float(sys.argv[1:2] and sys.argv[1] or 60),
        Counter(),
        {},
    )
    (folder := Path("runs/fuzz")).mkdir(parents=True, exist_ok=True)
    while time.monotonic() < end_s:
        rng = random.Random(seed := counts.total())
        ending, read, sound = READERS[seed % len(READERS)]
        path, started_s = folder / f"{seed}.{ending}", time.process_time()
        path.write_bytes(damaged(sound(rng) if callable(sound) else sound.encode(), rng))
        try:
            read(path)
            outcome = "read"
        except InputError:
            outcome = "refused"
        except Exception as error:
            outcome = f"{describe(error):.200}"
        outcome = "slow" if time.process_time() - started_s > SLOW_S else outcome
        counts[outcome if outcome in ("read", "refused") else "faults"] += 1
        if outcome in ("read", "refused") or faults.setdefault(outcome, path) != path:
            path.unlink()
    print(dict(counts), *(f"{path}: {fault}" for fault, path in faults.items()), sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
