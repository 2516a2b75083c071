import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from support import OWN_CODE, ROOT, TIMINGS

import aptevs_flwr
from aptevs_flwr import InputError, SchedulingEnv, SurrogateEnv
from aptevs_flwr.app.cli import main
from aptevs_flwr.surrogate.law import Law, Merged, Shape, State, fitted_law

PER_VEHICLE = {"agent": "my_agent.PerVehicle", "code_dirs": [ROOT / "examples"]}


@pytest.fixture(scope="module")
def runs(run):
    fixed = "scheduler=fixed stop.target=1 stop.max_rounds=20"
    return [run(f"{fixed} scheduler.m={m} scheduler.n={n}") for m, n in ((1, 1), (2, 2), (3, 4))]


@pytest.fixture(scope="module")
def fitted(runs, tmp_path_factory):
    path = tmp_path_factory.mktemp("surrogate") / "surrogate.json"
    assert main(["surrogate", *(str(run.path) for run in runs), "--out", str(path)]) == 0
    return path


@pytest.fixture
def given(small):
    return dict(item.split("=") for item in small[:-1]) | {
        "road.edges": 3,
        "channel.blocks": 4,
        "fleet.samples": 40,
        "train.edge_rounds": 2,
        "train.epochs": 2,
        "stop.max_rounds": 4,
    }


def test_the_fit_recovers_a_known_law():
    rng, runs, values = np.random.default_rng(0), [], []
    for _ in range(30):
        updates, share = rng.choice([1, 3, 10, 30], 40), rng.choice([0.25, 1], 40)
        work = (share**0.5 * updates / (updates + 2)).cumsum()
        error = (0.1 + 0.4 * (work + 0.1) ** -0.6) * np.exp(0.8 / updates + rng.normal(0, 0.02, 40))
        runs.append(
            [
                Merged(1, k, rng.integers(5, 50), s, 0, 0)
                for k, s in zip(updates, share, strict=True)
            ]
        )
        values.append(error)
    law = fitted_law(runs, values)
    shape = law.shape
    found = np.exp([shape.floor, shape.slope, shape.half, shape.tilt]).tolist()
    assert [*found, shape.step_power, shape.tilt_updates] == pytest.approx(
        [0.1, 0.6, 2, 0.8, 0.5, 1], rel=0.15
    )
    drawn = [law.advanced(State(10, 0.1), runs[0][0], rng)[1] for _ in range(500)]
    assert np.log(drawn).std() == pytest.approx(0.02, rel=0.25)


def test_a_round_by_hand():
    shape = Shape(level=0, floor=-50, slope=0, half=0, step_power=1, tilt=0, tilt_steps=0)
    law = Law(shape=shape, noise=(0, 0, 0), residuals=(0,) * 101, persistence=0)
    state, value = law.advanced(State(), Merged(2, 4, 16, 0.5, 0, 0), np.random.default_rng(0))
    assert (state.work, state.tilt, value) == pytest.approx((0.8, 1 / 8, np.exp(1 / 8) / 0.9))


@pytest.mark.parametrize("timing", TIMINGS)
def test_the_road_charges_what_it_charges_in_the_real_environment(timing, fitted, given):
    given |= {
        key: float(v) if v[0].isdigit() and "." in v else int(v) if v.isdigit() else v
        for key, v in (item.split("=") for item in timing.split())
    }
    rows = []
    for env in SchedulingEnv(given), SurrogateEnv(fitted, given):
        seen, first = env.reset(seed=3)
        infos = [first] + [env.step(action)[4] for action in ([2, 3], [0, 0], [1, 2])]
        rows.append(
            [seen[:-1].tolist()] + [(i["delay_s"], i["energy_j"], i["fits"]) for i in infos[1:]]
        )
    assert rows[0] == rows[1]
    assert all(info["surrogate"] for info in infos)


def test_it_follows_the_runs_and_says_where_it_only_guesses(fitted, given, runs):
    env = SurrogateEnv(fitted, given | {"stop.max_rounds": 20, "stop.target": 1})
    for run, action in ((runs[0], [0, 0]), (runs[2], [2, 3])):
        env.reset(seed=0)
        infos = [env.step(action)[4] for _ in range(20)]
        mean = np.mean([info["accuracy"] for info in infos[10:]])
        assert mean == pytest.approx(run.rounds.accuracy[10:].mean(), abs=0.06)
        assert not any(info["extrapolated"] for info in infos)
    env = SurrogateEnv(fitted, given, compression="qsgd")
    env.reset(seed=0)
    assert env.step([1, 1])[4]["extrapolated"] == "halvings"


@pytest.mark.parametrize("agent", [{}, PER_VEHICLE])
def test_it_passes_gymnasiums_checker(agent, fitted, given):
    made = gymnasium.make("aptevs_flwr.envs:Surrogate-v0", surrogate=fitted, **given, **agent)
    check_env(made.unwrapped, skip_render_check=True)


def test_an_action_for_each_vehicle_costs_what_it_costs_in_a_run(given, run):
    given["fleet.cpu_spread"] = 0.5
    env, costs = SchedulingEnv(given, **PER_VEHICLE), []
    seen, _ = env.reset(seed=0)
    for _ in range(4):
        seen, reward, *_ = env.step(-seen[:, 0] / 10)
        costs.append(-100 * reward)
    result = run(f"{OWN_CODE} fleet.cpu_spread=0.5 scheduler=my_agent.PerVehicle")
    assert costs == pytest.approx(result.rounds.cost.tolist())
    assert result.uploads.cpu_hz.mean() > 1.2e9


def test_what_does_not_fit_is_refused(fitted, given, runs, run, capsys):
    with pytest.raises(
        InputError, match="train.lr=0.1: the surrogate was fitted to runs with 0.01"
    ):
        SurrogateEnv(fitted, given | {"train.lr": 0.1})
    with pytest.raises(InputError, match="agent: .* is no aptevs_flwr.Agent"):
        SurrogateEnv(fitted, given, agent="fixed", **{"scheduler.m": 1})
    for path in (runs[0].path / "summary.json", runs[0].path / "model.pt", Path("absent")):
        with pytest.raises(InputError, match=path.name):
            SurrogateEnv(path, given)
    for arguments, cause in (
        ([runs[0].path], "needs 50 rounds, and these runs have"),
        ([runs[0].path, run("partition=iid").path], "differ in partition"),
        ([runs[0].path, "--out", fitted], "exists"),
    ):
        assert main(["surrogate", *map(str, arguments)]) == 2
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize("agent", [{}, PER_VEHICLE], ids=["pairs", "vehicles"])
def test_a_policy_of_ppo_schedules_a_real_run_as_it_would_the_environment(
    agent, fitted, given, run
):
    sb3, torch = pytest.importorskip("stable_baselines3"), pytest.importorskip("torch")
    layers = {"net_arch": {"pi": [9, 5, 7], "vf": [3]}, "activation_fn": torch.nn.ReLU}
    env = SurrogateEnv(fitted, given, **agent)
    ppo = sb3.PPO("MlpPolicy", env, n_steps=16, batch_size=16, policy_kwargs=layers, seed=0)
    ppo.learn(16).save("ppo.zip")
    env, costs = SchedulingEnv(given, **agent), []
    seen, _ = env.reset(seed=0)
    for _ in range(4):
        seen, *_, info = env.step(ppo.predict(seen, deterministic=True)[0])
        costs.append(info["cost"])
    line = f"{OWN_CODE} scheduler={agent.get('agent', 'agent')} scheduler.sb3_file=ppo.zip"
    folder = run(f"{line} stop.max_rounds=2").path
    assert main(["resume", str(folder), "stop.max_rounds=4"]) == 0
    assert aptevs_flwr.load(folder).rounds.cost.tolist() == pytest.approx(costs)

    ppo.learn(16).save("ppo.zip")
    assert main(["resume", str(folder), "stop.max_rounds=5"]) == 2
    with pytest.raises(InputError, match="is no PPO or A2C policy"):
        run("scheduler=agent scheduler.sb3_file=ppo.zip road.edges=2")
    with pytest.raises(InputError, match="is no saved model"):
        run(f"scheduler=agent scheduler.sb3_file={folder}/checkpoint.zip")


def test_pretraining_finds_that_energy_is_saved_by_few_vehicles(fitted, small, run, monkeypatch):
    monkeypatch.setattr("aptevs_flwr.surrogate.pretraining._STEPS", 200)
    monkeypatch.setattr("aptevs_flwr.surrogate.pretraining._MAX_ROUNDS", 5)
    assert (
        main(
            ["pretrain", str(fitted), *small, "fleet.cpu_hz=1e10", "stop.target=1", "--roads", "20"]
        )
        == 0
    )
    assert json.loads(Path("networks.json").read_text())["training"]["rounds"] == 100
    line = "scheduler=aptevs_pretrained scheduler.networks_file=networks.json prices=table6"
    rounds = run(line).rounds
    assert (rounds.m * rounds.n).max() <= 2


def test_a_surrogate_that_names_a_class_in_its_former_module_still_fits(fitted, given):
    now, then = "learning.models.networks.Mlp", "learning.models.Mlp"
    assert now in fitted.read_text()
    Path("old.json").write_text(fitted.read_text().replace(now, then))
    rewards = []
    for path in ("old.json", fitted):
        env = SurrogateEnv(path, given)
        env.reset(seed=0)
        rewards.append(env.step([1, 1])[1])
    assert rewards[0] == rewards[1]
