import numpy as np
import pytest
from support import OWN_CODE

from aptevs_flwr import Decision, Grant, RunError
from aptevs_flwr.federation.experiment import Experiment
from aptevs_flwr.scheduling.cost import charged_deviation

CALM = "channel.fading=false channel.shadowing=none scheduler=fixed scheduler.m=3 scheduler.n=1"
GIVES = f"{OWN_CODE} {CALM} allocation=plugins_for_tests.Gives"


def test_delay_and_energy_follow_each_part_of_a_grant(run):
    parts = ["bandwidth_hz=1e5", "power_w=0.05", "cpu_share=0.5", "steps=3", "bits=8"]
    given = " ".join(f"allocation.{part}" for part in parts)
    rows = run(f"{GIVES} {given} stop.max_rounds=1").uploads
    cycles, numbers = 3 * 20 * 867804, 13504832 / 32
    bits = 8 * numbers + 32 * np.ceil(numbers / 512)
    upload_s = bits / (1e5 * np.log2(1 + 10 ** (rows.snr_db / 10)))
    assert rows.compute_s.tolist() == pytest.approx([cycles / 5e8] * 6)
    assert rows.upload_s.tolist() == pytest.approx(upload_s.tolist())
    assert rows.energy_j.tolist() == pytest.approx(list(1e-27 * cycles * 5e8**2 + 0.05 * upload_s))
    assert set(zip(rows.steps, rows.bits, strict=True)) == {(3, bits)}
    louder = run(f"{GIVES} {given} allocation.power_w=0.1 stop.max_rounds=1").uploads
    assert louder.snr_db[0] - rows.snr_db[0] == pytest.approx(10 * np.log10(2))


@pytest.mark.parametrize(
    ("granted", "configured"),
    [
        ("allocation.steps=7", "train.steps=7"),
        ("allocation.bits=3", "compression=qsgd compression.bits=3"),
    ],
)
def test_granted_steps_and_bits_really_change_the_training(granted, configured, run):
    one_round = f"{CALM} stop.max_rounds=1"
    losses = [
        run(f"{one_round} {given}").rounds.test_loss[0]
        for given in (f"{GIVES} {granted}", configured, "")
    ]
    assert losses[0] == losses[1] != losses[2]


@pytest.mark.parametrize(
    ("part", "limit"),
    [
        ("bandwidth_hz=8e5", "at most 720000"),
        ("bandwidth_hz=5e5 scheduler.n=2", "1e.06 Hz at edge 0, which had a band of 720000"),
        ("power_w=1.5", "power_w=1.5; it must be above 0 and at most 0"),
        ("power_w=0", "power_w=0; it must be above 0"),
        ("cpu_share=1.1", "at most 1"),
        ("steps=2.5", "a whole number from 1"),
        ("steps=[1,2]", "one for each of 3 vehicles"),
        ("bits=1", "from 2 to 32"),
    ],
)
def test_an_impossible_grant_names_the_policy_and_the_limit(part, limit, run):
    with pytest.raises(RunError, match=f"allocation Gives.*{limit}"):
        run(f"{GIVES} allocation.{part}")


def test_the_estimate_is_exact_where_nothing_fades_or_moves_far(settings_of):
    slow = "traffic.speed_mean=0.1 traffic.speed_std=0 traffic.arrival_rate=0.01"
    given = f"{GIVES} {slow} allocation.steps=9 allocation.power_w=0.01 allocation.cpu_share=0.4"
    experiment = Experiment(settings_of(f"{given} allocation.bits=5"))
    vehicles, parts = (
        experiment.observation.vehicles,
        experiment.timeline.plan(experiment.decide(set())).parts[:3],
    )
    chosen = vehicles[np.isin(vehicles.vehicle, [part.number for part in parts])]
    guess = experiment.scenario.estimate(
        chosen, Grant(steps=9, power_w=0.01, cpu_share=0.4, bits=5)
    )
    charged = [(part.compute_s, part.upload_s, part.energy_j, 0) for part in parts]
    np.testing.assert_allclose(np.transpose(guess), charged, rtol=1e-3)


def test_policies_see_where_a_vehicle_is_and_what_it_last_did(run):
    result = run(f"{OWN_CODE} scheduler=plugins_for_tests.Remembers road.spacing_m=100")
    from aptevs_flwr.results.folder import RunFolder

    seen = RunFolder(result.path).read_checkpoint()["scheduling"]["scheduler"]["seen"]
    earlier = result.uploads.query("round < 4")
    names = [f"v{number}" for number in seen["vehicle"]]
    last = earlier.groupby("vehicle").last().reindex(names)
    assert last.loss.notna().any() and last.loss.isna().any()
    for ours, theirs in (("last_chosen_s", "start_s"), ("last_loss", "loss"), ("update_norm",) * 2):
        np.testing.assert_allclose(seen[ours], last[theirs])
    assert (seen["x_m"] // 100 == seen["edge"]).all() and not seen["heading_rad"].any()
    assert (seen["next_edge"] == np.where(seen["edge"] < 2, seen["edge"] + 1, -1)).all()


def test_a_decision_seats_its_vehicles_at_its_edges():
    assert Decision(2, [1, 3], (5, 4), edge_rounds=7).seats() == {5: 1, 4: 3}
    assert Decision(2, 3).seats() == {0: 3, 1: 3}


@pytest.mark.parametrize("longer", [2, 3, 6])
def test_longer_rounds_never_shrink_the_charge_for_accuracy(longer):
    deviations = np.sort(np.random.default_rng(longer).random(13))[::-1]

    def charge(length):
        ends = deviations[::length]
        return sum(charged_deviation(a, b, length) for a, b in zip(ends, ends[1:], strict=False))

    assert charge(longer) >= charge(1) == pytest.approx(deviations[1:].sum())


def test_a_round_is_as_long_as_its_edge_rounds_times_its_steps(run):
    rounds = run(f"{GIVES} allocation.steps=12").rounds
    deviation = 1 - 100 ** (rounds.accuracy - 0.84)
    assert rounds.adc[1] == pytest.approx(deviation[1] + (12 / 4 - 1) * deviation[0])
