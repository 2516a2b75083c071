"""Users' files are read rightly or refused, and the run says what it understood."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import spellings
from support import OWN_CODE, road

from aptevs_flwr import InputError
from aptevs_flwr.app.cli import main
from aptevs_flwr.federation.builtin import data
from aptevs_flwr.road.channels.rate_file import read_rates
from aptevs_flwr.road.traces.reading import read_trace
from aptevs_flwr.settings.compose import compose


def written(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name).resolve()


def test_a_trace_in_any_spelling_is_read_rightly_or_refused():
    outcomes = set()
    for seed in range(250):
        content, is_certain = spellings.trace(random.Random(seed))
        try:
            facts = read_trace(written(f"{seed}.csv", content)).facts()
        except InputError as error:
            assert not is_certain and "traffic." in str(error), content.decode()
            outcomes.add("refused")
        else:
            assert facts == spellings.FACTS, content.decode()
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_rates_in_any_spelling_are_read_rightly_or_refused():
    outcomes = set()
    for seed in range(250):
        content, is_certain = spellings.rates(random.Random(seed))
        try:
            found = read_rates(written(f"{seed}.csv", content), None, None, {})
        except InputError as error:
            assert not is_certain and "channel." in str(error), content.decode()
            outcomes.add("refused")
        else:
            assert sorted(found.rate_bps / 1e6) == pytest.approx(sorted(spellings.RATES_MBPS))
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


def log(header, row, count=6):
    return "\n".join([header, *map(row, range(count))])


def metres(times):
    return log("time,id,x,y", lambda i: f"{times[i]},a,{500 + 10 * i},0", len(times))


CLOCK = ["23:59:59", *(f"00:00:0{second}" for second in range(5))]
NAMED = {"time": "clock (ms)", "x": "east_ft", "y": "north_ft"}


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (log("clock (ms),id,east_ft,north_ft", lambda i: f"{i}000,a,{i / 0.03048},0"), NAMED),
        (log("t,id,along,lateral", lambda i: f"{i},a,{10 * i},2"), {"x": "along", "y": "lateral"}),
        (log("time,x,y,cell_id", lambda i: f"{i},{10 * i},0,7"), {"id": "none"}),
        (log("time,lon,lat", lambda i: f"{i},{i / 5580},60"), {}),
        (
            log("date,time,x,y", lambda i: f"2024-03-0{1 + (i > 0)},{CLOCK[i]},{10 * i},0"),
            {},
        ),
    ],
)
def test_what_a_file_states_is_read(text, told):
    facts = read_trace(written("t.csv", text), columns=told).facts()
    assert (facts["vehicles"], facts["duration_s"]) == (1, 5)
    assert facts["mean_speed_mps"] == pytest.approx(10, abs=0.01)


def test_days_and_a_format_of_dates_are_settings():
    days = written("days.csv", metres([45352.25 + i / 86_400 for i in range(6)]))
    assert read_trace(days, units={"time": "d"}).facts()["duration_s"] == 5
    dates = written("dates.csv", metres(["01/02/2024 23:59:59", "02/02/2024 00:00:00"]))
    with pytest.raises(InputError, match="traffic.time_format='%d/%m/%Y %H:%M:%S'"):
        read_trace(dates)
    assert read_trace(dates, time_format="%d/%m/%Y %H:%M:%S").facts()["duration_s"] == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (log("id,taxi_id,t,x,y", lambda i: f"{i},T,{i},{i},0"), "one fix.*columns.id=taxi_id"),
        (metres([0, 1, 2, 86_403, 86_404]), "jumps by a day"),
        (metres([86_398, 86_399, 0, 1]), "jumps by a day"),
        (metres([1000 * i for i in range(9)]), "traffic.units.time=ms"),
        (
            log("time,x,y,trip", lambda i: f"{i},{i},0,1"),
            "columns.id=trip or traffic.columns.id=none",
        ),
        (log("time,x,y", lambda i: f"{i},{10 * i + 900 * (i > 2)},0"), "no ids, yet it jumps"),
        (log("", lambda i: " ".join(["0 5.0 20.0"] * 6)), "missing columns"),
    ],
)
def test_a_reading_that_the_file_contradicts_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_trace(written("t.csv", text))


def test_ns2_speeds_in_kmh_and_ngsims_own_text():
    start = "$node_(0) set X_ 0\n$node_(0) set Y_ 0"
    moves = written("t.tcl", log(start, lambda i: f'$ns_ at {i} "$node_(0) setdest {15 * i} 0 54"'))
    assert read_trace(moves).facts()["mean_speed_mps"] == 15
    text = log("", lambda i: f"7 {i} 9 {1118846980000 + 100 * i} 10 {5 * i} {'0 ' * 5}50{' 0' * 6}")
    assert read_trace(written("us101.txt", text)).facts()["mean_speed_mps"] == 15.24


IPERF = """Connecting to host a, port 5201
[ ID] Interval           Transfer     Bitrate         Retr
[  5]   0.00-1.00   sec  1.19 MBytes  10.0 Mbits/sec    0
[  5]   1.00-2.00   sec   110 KBytes   900 Kbits/sec    0
- - - - - - - - - - - - -
[ ID] Interval           Transfer     Bitrate         Retr
[  5]   0.00-2.00   sec  1.30 MBytes  5.45 Mbits/sec    0             sender
"""
STREAMS = """[ ID] Interval       Transfer     Bandwidth
[  3]  0.0- 1.0 sec   600 KBytes  5.00 Mbits/sec
[SUM]  0.0- 1.0 sec  1.19 MBytes  10.0 Mbits/sec
[SUM]  1.0- 2.0 sec   110 KBytes  0.90 Mbits/sec
[SUM]  0.0- 2.1 sec  1.30 MBytes  5.45 Mbits/sec
"""


def iperf_json(reverse):
    sums = [{"bits_per_second": 3, "omitted": True}, *({"bits_per_second": x} for x in (1e7, 9e5))]
    intervals = [{"sum": each} for each in sums]
    return json.dumps({"start": {"test_start": {"reverse": reverse}}, "intervals": intervals})


@pytest.mark.parametrize("text", [IPERF, STREAMS, iperf_json(0)])
def test_iperf(text):
    assert list(read_rates(written("log.txt", text), None, None, {}).rate_bps) == [1e7, 9e5]


def test_mahimahi():
    text = "\n".join(map(str, [*range(2, 1001, 2), *np.repeat(range(1001, 2001), 2)]))
    assert list(read_rates(written("drive.up", text), None, None, {}).rate_bps) == [6e6, 24e6]
    assert list(read_rates(written("one", "1"), None, None, {}, "mahimahi").rate_bps) == [12e6]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (iperf_json(1), "download rates"),
        (IPERF.replace("5201", "5201\nReverse mode, remote host a is sending"), "download rates"),
        ("2\n4\n6\n", "channel.format=mahimahi"),
        ("t,LTE DL Throughput (Mbps),LTE UL Throughput\n0,90,4", "LTE UL Throughput has no unit"),
        ("Direction,throughput_mbps\nDL,4\nDL,90", "channel.where.Direction=VALUE"),
    ],
)
def test_downloads_and_bare_numbers_are_not_taken_for_upload_rates(text, cause):
    with pytest.raises(InputError, match=cause):
        read_rates(written("drive.down", text), None, None, {})


CELLS = [("LTE", 10.001, 60), ("LTE", 10.001, 60), ("GSM", 10.002, 60), ("LTE", 10.003, 60.001)]
OPENCELLID = "".join(
    f"{radio},262,1,5,{cell},0,{lon},{lat},900,3,1,1459,1460,0\n"
    for cell, (radio, lon, lat) in enumerate([*CELLS, ("LTE", 13.4, 52.5)])
)
IN_TOWN = ["road.sites=cells.csv", "road.sites_box=[9.9,59.9,10.1,60.1]"]


def test_a_file_of_sites_becomes_the_setting(run):
    written("cells.csv", OPENCELLID)
    sites = compose([*IN_TOWN, "road.sites_where.radio=LTE"]).road.sites
    assert sites == ((10.001, 60), (10.003, 60.001))
    written("car.csv", log("time,lon,lat", lambda i: f"{60 * i},{10 + i / 1000},60"))
    result = run(f"{' '.join(IN_TOWN)} traffic=trace traffic.file=car.csv stop.max_rounds=1")
    trace, cells = result.summary["understood"]
    assert "one vehicle, x from lon" in trace and "3 sites from 5 rows, in degrees" in cells
    Path("cells.csv").unlink()
    assert main(["resume", str(result.path), "stop.max_rounds=2"]) == 0


@pytest.mark.parametrize("sites", ["[[7.405,51.5],[7.41,51.501]]", "cells.csv"])
def test_degrees_on_a_road_in_metres_are_refused(sites):
    written("cells.csv", OPENCELLID)
    written("t.csv", metres(range(6)))
    for traffic in ("", "traffic=trace traffic.file=t.csv"):
        with pytest.raises(InputError, match="the road is in metres"):
            road(f"road.sites={sites} {traffic}")


@pytest.mark.parametrize(
    ("name", "content", "facts"),
    [
        ("log.json", iperf_json(0), {"rates": 2, "highest_mbps": 10}),
        ("cells.csv", OPENCELLID, {"sites": 4, "degrees": True}),
        ("shards.json", '{"a": [0, 1], "b": [2]}', {"shards": 2, "rows": 3}),
        ("drive.csv", log("t,x,y,ul_mbps", lambda i: f"{i},{i},0,4"), {"rates": 6, "vehicles": 1}),
    ],
)
def test_the_trace_command_tells_any_kind_of_file(name, content, facts, capsys):
    assert main(["trace", str(written(name, content)), "--json"]) == 0
    printed = capsys.readouterr()
    assert facts.items() <= json.loads(printed.out).items() and f"Read {name}: " in printed.err


def test_shards_go_to_vehicles_by_their_ids(run):
    sizes = {"car1": 10, "car2": 12, "car10": 28, "car3": 0}
    rows = [f"{t},{name},{x},0" for t in (0, 999) for x, name in enumerate(sizes)]
    written("t.csv", "\n".join(["time,id,x,y", *rows]))
    shards = {
        name: list(range(50 * i, 50 * i + size)) for i, (name, size) in enumerate(sizes.items())
    }
    written("shards.json", json.dumps(shards))
    given = "traffic=trace traffic.file=t.csv partition.path=shards.json road.edges=1"
    result = run(f"{given} scheduler=fixed scheduler.m=1 stop.max_rounds=1")
    assert result.uploads.groupby("vehicle").samples.first().to_dict() | {"car3": 0} == sizes


def test_a_partitioner_gets_what_flower_would_give_it(settings_of):
    flower = pytest.importorskip("flwr_datasets.partitioner")
    import datasets

    def shards(name, more=""):
        given = f"traffic=ring traffic.vehicles=4 partition={flower.__name__}.{name} {more}"
        settings = settings_of(f"{OWN_CODE} {given}")
        return data.shards_of(settings, data.load(settings, "train")).shards

    own = flower.IidPartitioner(4)
    own.dataset = datasets.Dataset.from_dict({"row": range(2000)}).shuffle(seed=42)
    assert list(shards("IidPartitioner")[1]) == list(own.load_partition(1)["row"])
    assert list(shards("IidPartitioner", "partition.in_order=true")[1]) == list(range(500, 1000))
    with pytest.raises(InputError, match="partition_by=driver_id"):
        shards("NaturalIdPartitioner", "partition.partition_by=driver_id")
    by_target = "objective=regression partition.partition_by=label partition.strictness=1"
    assert [set(rows % 10) for rows in shards("ContinuousPartitioner", by_target)][0] == {0, 1, 2}


def test_a_buffer_that_never_fills_is_named_as_the_cause(small, capsys):
    given = "timing=fedbuff scheduler=fixed scheduler.m=2 scheduler.n=1 stop.max_rounds=1 out=out"
    assert main(["run", *small, *given.split()]) == 0
    said = capsys.readouterr().out
    assert "buffer did not fill" in said and "lost" not in said


def test_sb3_makes_the_environment_by_its_id(small):
    from stable_baselines3.common.env_util import make_vec_env

    given = {"data_dir": small[0].partition("=")[2], "road.edges": 2}
    envs = make_vec_env("aptevs_flwr.envs:Scheduling-v0", n_envs=2, seed=0, env_kwargs=given)
    assert envs.reset().shape == (2, 11)
