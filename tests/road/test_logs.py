"""Logs as tools and receivers really write them give the truth, or a refusal with its cause."""

import json
from pathlib import Path

import numpy as np
import pytest

from aptevs_flwr import InputError
from aptevs_flwr.road.channels.rate_file import read_rates
from aptevs_flwr.road.traces.reading import read_trace
from aptevs_flwr.settings.compose import compose

CLIENT, SERVER = "Connecting to host a, port 5201", "Accepted connection from b, port 1"
OLD_CLIENT = "Client connecting to a, TCP port 5001"
ARRIVED = "0.9 ms  88/100 (88%)"


def written(*lines):
    (path := Path("file.txt")).write_text("\n".join(lines) + "\n")
    return path


def row(start, end, mbps, rest="", stream="  5]"):
    return f"[{stream}   {start:.2f}-{end:.2f}  sec  1.00 MBytes  {mbps} Mbits/sec  {rest}"


def document(*mbps, start=None, end=None, **sums):
    intervals = [{"sum": {"bits_per_second": rate * 1e6, **sums}} for rate in mbps]
    return {"start": start or {}, "intervals": intervals, "end": end or {}}


def streamed(*mbps):
    events = [("start", {}), *(("interval", part) for part in document(*mbps)["intervals"])]
    return [json.dumps({"event": event, "data": data}) for event, data in [*events, ("end", {})]]


UDP = {"test_start": {"protocol": "UDP"}}
OFFERED = [CLIENT, "[ ID] Interval Transfer Bitrate Total Datagrams", row(0, 1, 100, "86")]


@pytest.mark.parametrize(
    ("lines", "mbps"),
    [
        (
            [
                *OFFERED,
                row(0, 1, 100, "0 ms 0/9 (0%) sender"),
                row(0, 1, 12, f"{ARRIVED} receiver"),
            ],
            [12],
        ),
        ([OLD_CLIENT.replace("TCP", "UDP"), row(0, 9, 100), row(0, 9, 12, ARRIVED)], [12]),
        ([SERVER, row(0, 1, 12, ARRIVED), row(1, 2, 11, ARRIVED)], [12, 11]),
        ([OLD_CLIENT, row(0, 9, 40), OLD_CLIENT, row(0, 9, 10)], [40, 10]),
        ([row(0, 9, 40), row(0, 9, 10), row(0, 1, 3), row(1, 2, 5), row(0, 2, 4)], [40, 10, 3, 5]),
        (
            [CLIENT, row(0, 1, 7), CLIENT, "Reverse mode", row(0, 1, 150), CLIENT, row(0, 1, 8)],
            [7, 8],
        ),
        (
            [SERVER, row(0, 1, 7, stream="  5][RX-S]"), row(0, 1, 150, "0 1 KBytes", "  8][TX-S]")],
            [7],
        ),
        ([CLIENT, row(0, 1, 7), "Server output:", SERVER, row(0, 1, 6)], [7]),
        ([f"Mon Mar  2 10:00:0{i} 2026 {row(i, i + 1, 12)}" for i in range(2)], [12, 12]),
        (
            [json.dumps(document(1, 2), indent=1), "iperf3: error", json.dumps(document(3))],
            [1, 2, 3],
        ),
        ([*streamed(1, 2), *streamed(3)], [1, 2, 3]),
        (
            [
                json.dumps(
                    document(
                        100, start=UDP, end={"sum": {"bits_per_second": 1e8, "lost_percent": 88}}
                    )
                )
            ],
            [12],
        ),
        (["t,Mode,throughput_mbps", "0,Upload,12", "1,Download,150", "2,Ping,0"], [12]),
        (["t,test,throughput_mbps", "0,tcp_dl,150", "1,TCP UL,12"], [12]),
        (["is_download,rate_mbps", "1,150", "0,12"], [12]),
        (["link,rate_mbps", "up,12", "down,0"], [12, 0]),
        (["rx,upload_mbps", "1,12", "1,11"], [12, 11]),
        (["direction,rate_mbps", "NW,12", "south,11"], [12, 11]),
        ([*OFFERED, row(0, 1, 100, ARRIVED)], [12]),  # as up to iperf 3.1
        *(
            (["test,throughput_mbps", f"{up},12", f"{down},150", f"{down},150"], [12])
            for up, down in [
                ("Uplink (UL)", "Downlink (DL)"),
                ("FTP Upload 10MB", "FTP Download 50MB"),
                ("UL_TCP_1", "DL_TCP_1"),
                ("HTTP UL Capacity", "HTTP DL Capacity"),
                ("upload_mbps", "download_mbps"),
                ("PUSCH", "PDSCH"),
            ]
        ),
    ],
)
def test_only_uploads_that_arrived_count(lines, mbps):
    assert read_rates(written(*lines), None, None, {}).rate_bps / 1e6 == pytest.approx(mbps)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (OFFERED, "UDP offered"),
        ([json.dumps(document(100, start=UDP))], "UDP offered"),
        ([SERVER, row(0, 1, 150, "0  512 KBytes")], "the server sent"),
        ([SERVER, row(0, 1, 150), row(0, 1, 150, "sender")], "the server sent"),
        (
            [json.dumps(document(150, start={"accepted_connection": {}}, sender=True))],
            "server sent",
        ),
        ([OLD_CLIENT, "[  1] local a port 1 connected with b port 5001 (reverse)"], "server sent"),
        (["Server listening on TCP port 5001", OLD_CLIENT, row(0, 9, 5)], "both ways"),
        (["direction,rate_mbps", "out,12", "in,150"], "channel.where.direction=VALUE"),
        (["Dir,rate_mbps", "0,12", "1,150"], "channel.where.Dir=VALUE"),
        (["protocol,bitrate_mbps,lost_percent", "UDP,100,88"], "only offered"),
        (["lon,lat,ul_mbps", "7400000,51500000,3"], "not on the globe"),
    ],
)
def test_other_rates_are_refused(lines, cause):
    with pytest.raises(InputError, match=cause):
        read_rates(
            written(*lines, row(0, 9, 1, stream=" *1]") * ("reverse)" in lines[-1])), None, None, {}
        )


def drive(header, cells, seconds=range(121), **told):
    """A car that goes north at 15 m/s. `cells` gets the second, the metres and the latitude."""
    rows = (cells(t, 15 * t, 51.5 + 15 * t / 111_258) for t in seconds)
    return read_trace(written(header, *rows), **told).facts()


def packed(second):
    return f"{second // 3600:02}{second // 60 % 60:02}{second % 60:02}"


@pytest.mark.parametrize(
    ("header", "cells", "told"),
    [
        ("time,lat,lon", lambda t, m, lat: f"{t},{5100 + (lat - 51) * 60:.5f},-724.0", {}),
        ("time,lat,lon", lambda t, m, lat: f"{t},{lat * 1e7:.0f},74000000", {"coordinates": "e7"}),
        ("time,y,x,speed", lambda t, m, lat: f"{t},{lat:.7f},7.4,15", {}),
        ("time,x,y", lambda t, m, lat: f"{packed(35_990 + t)},{m},0", {}),
        ("time,x,y", lambda t, m, lat: f"{packed(50 + t)}.0,{m},0", {}),
        ("time,x,y", lambda t, m, lat: f"20260302{packed(35_990 + t)},{m},0", {}),
        ("time,x,y", lambda t, m, lat: f"{102_030 + t},{m},0", {}),
        ("time,x,y", lambda t, m, lat: f"{1_772_445_600_000 + 1000 * t},{m},0", {}),
        ("time,x,y", lambda t, m, lat: f"{t},{150 * (t // 10) + 75 * (t // 5 % 2)},0", {}),
        ("time,x,y", lambda t, m, lat: f"{t},{450 * (t // 30)},0", {}),
    ],
)
def test_a_drive_is_read_as_it_was_driven(header, cells, told):
    facts = drive(header, cells, **told)
    assert (facts["duration_s"], facts["mean_speed_mps"]) == pytest.approx((120, 15), rel=0.005)


@pytest.mark.parametrize(
    ("header", "cells", "cause"),
    [
        ("time,lat,lon", lambda t, m, lat: f"{t},{lat * 1e6:.0f},7400000", "not on the globe"),
        ("time,lat,lon", lambda t, m, lat: f"{t},{5_700_000 + m},400000.5", "not on the globe"),
        ("time,lon,lat", lambda t, m, lat: f"{t},{lat},116.4", "swapped"),
        ("time,y,x", lambda t, m, lat: f"{t},{lat:.7f},7.4", "traffic.coordinates=lonlat or"),
        ("time,x,y", lambda t, m, lat: f"{2 * 10**11 + 10**6 * t},{m},0", "no count since 1970"),
        ("time,x,y", lambda t, m, lat: f"{15 * 10**11 + 10**6 * t},{m},0", "ever passes 0.1 m/s"),
        ("time,x,y", lambda t, m, lat: f"{packed((86_340 + t) % 86_400)},{m},0", "jumps by a day"),
        ("time,x,y", lambda t, m, lat: f"{packed(36_000 + t + 30 * (t > 40))},{m},0", "may be sec"),
    ],
)
def test_a_drive_that_is_in_doubt_is_refused(header, cells, cause):
    with pytest.raises(InputError, match=cause):
        drive(header, cells)


def test_a_real_stop_stays_one_in_a_feed_that_repeats_fixes():
    fresh_m = [0, 150, 300, 450, *[450] * 5, 600, 750, 900]
    trace = read_trace(written("time,x,y", *(f"{t},{fresh_m[t // 10]},0" for t in range(111))))
    places = trace.motion(np.zeros(4, int), np.array([25, 40, 75, 85]))
    assert places.xy_m[:, 0].tolist() == pytest.approx([375, 450, 450, 525])
    assert places.present.all()


@pytest.mark.parametrize(
    "lines",
    [
        ["lon,lat", "7.4,51.501", "0,0", "7.4,51.505"],
        ["lon,lat", "7.4,51.501", "999,999", "7.4,51.505"],
        ["lon,lat", "7.4,51.501", "0.0001,-0.0002", "7.4,51.505"],
        ["name,lon,lat", "a,7.4,51.501", "b,,", "c,7.4,51.505"],
        ["x,y", "450000,210000", "0,0", "451000,210500"],
    ],
)
def test_a_site_without_a_fix_is_left_out_and_said_to_be(lines):
    road = compose([f"road.sites={written(*lines)}"]).road
    assert len(road.sites) == 2 and "left out 1" in road.sites_reading


@pytest.mark.parametrize("others", [["7.4,51.5"], ["7.4,51.5", "7.5,51.5"]])
def test_a_site_far_from_all_others_is_refused(others):
    with pytest.raises(InputError, match=r"\(-1, -1\) is over 1,000 km"):
        compose([f"road.sites={written('lon,lat', '-1,-1', *others)}"])


def devices(header, cells):
    return compose(
        [f"fleet.devices={written(f'name,share,{header}', f'a,1,{cells}')}"]
    ).fleet.devices


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("cpu_hz,power_w,setup_ms", "1e9,5,2000"),
        ("CPU (GHz),Power [mW],setup_s,Notes", "1,5000,2,on a bench"),
    ],
)
def test_a_devices_columns_are_read_in_their_units(header, cells):
    (device,) = devices(header, cells)
    assert (device.cpu_hz, device.power_w, device.setup_s) == (1e9, 5, 2)


@pytest.mark.parametrize(
    ("last", "cause"), [("idle_w", "would have no effect"), ("setup", "states no unit")]
)
def test_no_column_of_a_device_is_passed_over(last, cause):
    with pytest.raises(InputError, match=f"column {last} {cause}"):
        devices(f"cpu_hz,power_w,{last}", "1e9,5,2")
