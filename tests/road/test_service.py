import math
from pathlib import Path

import numpy as np
import pytest
from support import road

from aptevs_flwr.road.views import Grants

CALM = "channel.fading=false channel.shadowing=none fleet.power_dbm=[23,23]"
COMPUTE_S = 0.867804


def one_upload(start_m, speed_mps, overrides="", edges=(0,)):
    """One vehicle with five blocks, on a road with edges at 0 and 300 m."""
    Path("one.csv").write_text(f"time,id,x,y\n0,a,{start_m},0\n100,a,{start_m + 100 * speed_mps},0")
    layout = "traffic=trace traffic.file=one.csv road.sites=[[0,0],[300,0]] road.radius_m=150"
    service = road(f"{layout} {CALM} {overrides}")
    grants = Grants(np.array([0]), np.array([0]), np.array([9e5]), np.ones(1))
    upload = {key: column[0] for key, column in service.charge(edges, grants).items()}
    assert service.time_s == pytest.approx(upload["compute_s"] + upload["upload_s"])
    return upload


@pytest.mark.parametrize(
    ("channel", "upload_s", "upload_j"),
    [("paper", 0.48668, 0.097106), ("physical", 1.37648, 0.274644)],
)
def test_one_upload_by_hand(channel, upload_s, upload_j):
    upload = one_upload(100, 0, f"channel={channel}")
    assert upload["compute_s"] == pytest.approx(COMPUTE_S)
    assert upload["upload_s"] == pytest.approx(upload_s, rel=1e-4)
    assert upload["energy_j"] - COMPUTE_S == pytest.approx(upload_j, rel=1e-4)


@pytest.mark.parametrize("figure_db", [0, 7])
def test_snr_by_hand(figure_db):
    upload = one_upload(100, 0, f"channel=physical channel.noise_figure_db={figure_db}")
    noise_dbm = -174 + 10 * math.log10(9e5) + figure_db
    assert upload["snr_db"] == pytest.approx(23 - 104.644 - noise_dbm, abs=1e-3)


@pytest.mark.parametrize(
    ("edges", "overrides", "outcome"),
    [
        ((0, 1), "", "relayed"),
        ((0,), "", "left"),
        ((0, 1), "road.handover=drop", "handover"),
        ((0, 1), "channel.upload_deadline_s=0.1", "late"),
    ],
)
def test_crossing_a_border_is_always_charged(edges, overrides, outcome):
    upload = one_upload(140, 20, overrides, edges)
    assert upload["outcome"] == outcome
    assert upload["energy_j"] == pytest.approx(COMPUTE_S + 10**-0.7 * upload["upload_s"])


def test_the_physical_rate_follows_the_vehicle():
    upload = one_upload(10, 40, "channel=physical")
    elapsed_s = np.arange(0, 5, 1e-4)
    distance_m = np.hypot(10 + 40 * (COMPUTE_S + elapsed_s), 8.5)
    loss_db = 22.4 + 35.3 * np.log10(distance_m) + 21.3 * np.log10(3.5)
    sent_bits = (9e5 * np.log2(1 + 10 ** ((23 - loss_db + 174) / 10) / 9e5)).cumsum() * 1e-4
    exact_s = elapsed_s[sent_bits.searchsorted(13504832)]
    frozen_s = one_upload(10, 40, "channel=physical channel.follow_vehicle=false")["upload_s"]
    assert upload["upload_s"] == pytest.approx(exact_s, rel=0.035)
    assert frozen_s < 0.92 * exact_s


@pytest.mark.parametrize(
    ("m", "n", "delay_s", "energy_j"),
    [(4, 2, 1.17, 7.7), (4, 4, 1.48, 16.7), (8, 2, 1.18, 15.4), (8, 20, 3.70, 180)],
)
def test_mean_edge_round_agrees_with_a_separate_prototype(m, n, delay_s, energy_j):
    service, rng, rounds = road(), np.random.default_rng(0), []
    for step in range(200):
        service.time_s = start_s = 40.0 * step
        found = service.connected(range(m))
        found = found[np.concatenate([rng.permutation(rows)[:n] for rows in found.by_edge()])]
        band_hz = 3.6e6 / np.bincount(found.edge)[found.edge]
        grants = Grants(found.vehicle, found.edge, band_hz, np.ones(len(found)))
        spent_j = service.charge(range(m), grants)["energy_j"].sum()
        rounds.append((service.time_s - start_s, spent_j))
    assert np.mean(rounds, axis=0) == pytest.approx([delay_s, energy_j], rel=0.05)


def test_the_reference_round_is_the_same_for_every_seed():
    one, other = road("seed=1").facts(), road("seed=2").facts()
    assert one.backhaul_s == pytest.approx(0.270097, abs=1e-6)
    assert one.reference_energy_j == other.reference_energy_j == pytest.approx(900, rel=0.1)
    assert one.reference_energy_j / one.reference_delay_s == pytest.approx(48, rel=0.1)


@pytest.mark.parametrize(
    ("overrides", "share"), [("train.steps=5", 0.1), ("train.steps=5 train.charge_epochs=true", 1)]
)
def test_steps_are_charged_for_their_samples(overrides, share):
    assert one_upload(100, 0, overrides)["compute_s"] == pytest.approx(share * COMPUTE_S)


def test_a_slower_processor_takes_longer_and_spends_less():
    found = road("fleet.cpu_hz=5e8").connected([0])
    assert (found.compute_s[0], found.compute_j[0]) == pytest.approx((2 * COMPUTE_S, COMPUTE_S / 4))
