import numpy as np
import pytest
from support import OWN_CODE, results_of, resume

from aptevs_flwr import InputError

FIXED = f"{OWN_CODE} scheduler=fixed scheduler.m=3 scheduler.n=2 stop.target=1"
TIERS = ["edge_rule", "cloud_rule"]


def private(tier, side="Server", inner="FedAvg", noise=0.1):
    return (
        f"{tier}=flwr.server.strategy.DifferentialPrivacy{side}SideFixedClipping"
        f" {tier}.strategy._target_=flwr.server.strategy.{inner} {tier}.noise_multiplier={noise}"
        f" {tier}.clipping_norm=0.5 {tier}.num_sampled_clients=3"
    )


def test_the_clouds_fedprox_is_anchored_to_the_clouds_model(run):
    """At this strength a step returns to the anchor, so only the last step of a round lasts."""

    def loss(tier, edge_rounds):
        given = f"{tier}=fedprox {tier}.proximal_mu=10 train.lr=0.1 train.edge_rounds={edge_rounds}"
        return run(f"{FIXED} {given} stop.max_rounds=1").rounds.test_loss[0]

    assert loss("cloud_rule", 1) == pytest.approx(loss("edge_rule", 1), rel=1e-5)
    assert loss("cloud_rule", 12) == pytest.approx(loss("cloud_rule", 1), abs=0.03)
    assert loss("edge_rule", 12) < loss("edge_rule", 1) - 0.1


def test_the_first_weights_pass_through_keywords(run):
    ours, flowers = (
        run(f"{FIXED} cloud_rule={r}") for r in ("rules_for_tests.PassesOn", "fedadam")
    )
    assert results_of(ours.path) == results_of(flowers.path)


@pytest.mark.parametrize(
    "rule",
    [
        "cloud_rule=rules_for_tests.TorchAdam",
        private("cloud_rule", inner="FedAdam") + " privacy.noise_only=true",
    ],
)
def test_tensors_and_wrapped_strategies_resume_to_the_same_bytes(rule, run):
    path = run(f"{FIXED} {rule} stop.max_rounds=2").path
    resume(path, ["stop.max_rounds=4"])
    assert results_of(path) == results_of(run(f"{FIXED} {rule}").path)


def test_an_edges_noise_follows_the_seed_and_spares_the_callers_generator(run):
    np.random.seed(1)
    one, two, quiet = (
        results_of(run(f"{FIXED} {private('edge_rule', noise=noise)} runtime.workers={count}").path)
        for noise, count in ((0.1, 1), (0.1, 2), (0, 1))
    )
    assert one == two != quiet and np.random.random() == np.random.RandomState(1).random()


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("cloud_rule=rules_for_tests.KeepsADeque", "recent holds a deque"),
        *[(private(tier, "Client"), f"{tier} asks vehicles for clipping_norm") for tier in TIERS],
        *[(f"{t}=rules_for_tests.asking {t}.epochs=3", "asks vehicles for epochs") for t in TIERS],
    ],
)
def test_what_cannot_be_obeyed_is_refused_at_the_start(rule, cause, run, tmp_path):
    with pytest.raises(InputError, match=cause):
        run(f"{FIXED} {rule} out=refused")
    assert not (tmp_path / "refused").exists()


@pytest.mark.parametrize("tier", TIERS)
def test_a_strategys_learning_rate_is_obeyed(tier, run):
    asked = run(f"{FIXED} {tier}=rules_for_tests.asking {tier}.lr=0.2").rounds.test_loss
    set_here = run(f"{FIXED} train.lr=0.2 train.lr_decay=1").rounds.test_loss
    assert asked.tolist() == pytest.approx(set_here.tolist(), rel=1e-4)


@pytest.mark.parametrize("tier", TIERS)
def test_momentum_starts_with_the_first_upload(tier, run, tmp_path):
    rows = [(0, "far", 9000), (99, "far", 9000), (0.05, "late", 0), (99, "late", 0)]
    text = "".join(f"{time_s},{name},{x_m},0\n" for time_s, name, x_m in rows)
    (tmp_path / "late.csv").write_text(f"time,id,x,y\n{text}")
    result = run(
        f"traffic=trace traffic.file=late.csv road.sites=[[0,9]]"
        f" {tier}=flwr.server.strategy.FedAvgM {tier}.server_momentum=0.9 scheduler=fpevs"
        f" train.edge_rounds={2 if tier == 'edge_rule' else 1}"
    )
    assert result.uploads.start_s.min() > 0 and result.summary["fits"] >= 3
