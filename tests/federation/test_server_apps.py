"""An app's ServerApp gives its first weights and its configs, or the run says why not."""

import subprocess
import sys
import uuid
from pathlib import Path

import pandas as pd
import pytest
from support import results_of, resume

import aptevs_flwr
from aptevs_flwr import InputError

CLIENTS = """
import itertools
import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.client import ClientApp, NumPyClient
from flwr.common import FitIns, ndarrays_to_parameters
from flwr.server import LegacyContext, Server, ServerApp, ServerAppComponents, SimpleClientManager
from flwr.server import strategy as classic
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import strategy as message

METRICS = {}
HUNDREDS = [np.full(4, 100, "f4")]
def zeros(): return [np.zeros(4, "f4")]

class Client(NumPyClient):
    def get_parameters(self, config): return zeros()
    def fit(self, arrays, config): return [arrays[0] + config.get("step", 0.5)], 10, METRICS
    def evaluate(self, arrays, config): return float(arrays[0][0] + config.get("more", 0)), 10, {}

client = ClientApp(client_fn=lambda context: Client().to_client())
newer = ClientApp()

@newer.train()
def train(asked, context):
    arrays = [asked.content["arrays"].to_numpy_ndarrays()[0] + asked.content["config"]["step"]]
    count = MetricRecord({"num-examples": 1})
    return Message(RecordDict({"arrays": ArrayRecord(arrays), "m": count}), reply_to=asked)

def older(kind=classic.FedAvg, **more):
    given = {"on_fit_config_fn": lambda number: {"step": number}} | more
    return kind(initial_parameters=ndarrays_to_parameters(HUNDREDS), **given)

def serving(strategy):
    return ServerApp(server_fn=lambda context: ServerAppComponents(strategy=strategy()))

def in_workflow(**steps):
    server = ServerApp()
    @server.main()
    def main(grid, context):
        DefaultWorkflow(**steps)(grid, LegacyContext(context, strategy=older()))
    return server

class Stepping(classic.FedAvg):
    def configure_fit(self, number, parameters, manager):
        return [(each, FitIns(parameters, {"step": number})) for each in manager.sample(2)]

class Apart(classic.FedAvg):
    def configure_fit(self, number, parameters, manager):
        return [(each, FitIns(parameters, {"step": int(each.cid)})) for each in manager.sample(2)]

class Growing(message.FedAvg):
    def configure_train(self, number, arrays, config, grid):
        config["step"] += 1
        return super().configure_train(number, arrays, config, grid)

def started():
    server = ServerApp()
    @server.main()
    def main(grid, context):
        def test(number, arrays): return MetricRecord({"loss": float(arrays["0"].numpy()[0])})
        config = ConfigRecord({"step": 0})
        Growing().start(grid, ArrayRecord(HUNDREDS), train_config=config, evaluate_fn=test)
    return server

def asking():
    server = ServerApp()
    @server.main()
    def main(grid, context):
        assert grid.run.run_id == context.run_id
        grid.send_and_receive([Message(RecordDict(), 1, "query")])
    return server

def counting():
    calls = itertools.count(1)
    return older(on_fit_config_fn=lambda number: {"step": next(calls)})

def centrally(number, arrays, config): return 2 * float(arrays[0][0]), {}
"""
PLAIN = "scheduler=fixed scheduler.m=2 scheduler.n=2 train.edge_rounds=1 stop.target=1e-9"


def app(server, client="client", more=""):
    """Overrides for a project whose ServerApp is this expression."""
    (folder := Path(name := f"app_{uuid.uuid4().hex}").resolve()).mkdir()
    (folder / f"{name}.py").write_text(f"{CLIENTS}\n{more}\nserver = {server}\n")
    parts = f'serverapp = "{name}:server"\nclientapp = "{name}:{client}"'
    (folder / "pyproject.toml").write_text(f"[tool.flwr.app.components]\n{parts}\n")
    return f"{PLAIN} stop.max_rounds=3 vehicle={folder}"


@pytest.mark.parametrize(
    ("server", "client", "losses"),
    [
        ("serving(older)", "client", [101, 103, 106]),
        ("ServerApp(strategy=older())", "client", [101, 103, 106]),
        (
            "ServerApp(server=Server(client_manager=SimpleClientManager(), strategy=older()))",
            "client",
            [101, 103, 106],
        ),
        ("in_workflow()", "client", [101, 103, 106]),
        ("serving(lambda: older(Stepping, on_fit_config_fn=None))", "client", [101, 103, 106]),
        (
            "serving(lambda: classic.FedAvg(on_fit_config_fn=lambda n: {'step': n}))",
            "client",
            [1, 3, 6],
        ),
        (
            "serving(lambda: older(on_evaluate_config_fn=lambda n: {'more': 10 * n}))",
            "client",
            [111, 123, 136],
        ),
        (
            "serving(lambda: older(evaluate_fn=centrally, fraction_evaluate=0))",
            "client",
            [202, 206, 212],
        ),
        ("started()", "newer", [101, 103, 106]),
    ],
)
def test_the_servers_weights_and_configs_are_used(server, client, losses, run):
    rounds = run(app(server, client)).rounds
    assert rounds.test_loss.tolist() == pytest.approx(losses)
    assert rounds.loss.isna().all()


def test_named_first_weights_leave_the_config_in_place(run):
    given = app("serving(older)")
    module = Path(given.rpartition("=")[2]).name
    assert run(f"{given} vehicle.initial={module}.zeros").rounds.test_loss.tolist() == [1, 3, 6]
    assert run(f"{given} vehicle.server_app=for_weights").rounds.test_loss.tolist() == [0.5, 1, 1.5]


def test_a_config_that_counts_its_calls_resumes(run):
    given = app("serving(counting)")
    path = run(f"{given} stop.max_rounds=2").path
    resume(path, ["stop.max_rounds=3"])
    assert results_of(path) == results_of(run(given).path)


def test_what_is_left_out_is_named(run):
    given = app("serving(lambda: older(classic.FedMedian, evaluate_fn=centrally))")
    notes = (run(given).path / "events.log").read_text()
    assert "how its FedMedian merges" in notes and "its central test" in notes
    assert "learn from results" in notes
    assert run(f"{given} vehicle.evaluate=server").rounds.test_loss[0] == 202


@pytest.mark.parametrize(
    ("server", "more", "cause"),
    [
        ("serving(lambda: older(Apart))", "", "tells clients apart"),
        ("in_workflow(fit_workflow=SecAggPlusWorkflow(3, 2))", "", "SecAggPlusWorkflow"),
        ("asking()", "", "a query message before its rounds"),
        ("serving(lambda: 1 / 0)", "", "ZeroDivisionError.*for_weights"),
        (
            "serving(lambda: classic.DifferentialPrivacyServerSideFixedClipping(older(), 1, 1, 2))",
            "",
            "would add no noise",
        ),
        ("ServerApp()", "client = ClientApp()\nclient.query()(train)", "no @app.train.*: query"),
    ],
)
def test_what_cannot_be_given_is_refused_by_name(server, more, cause, run):
    with pytest.raises(InputError, match=cause):
        run(app(server, more=more))


def test_text_among_metrics_stays_text_and_a_held_out_loss_is_no_training_loss(run):
    texts = {"bar": "10%\r20%", "lines": "a\r\nb,c", "code": "007", "blank": "", "sum": "=1"}
    given = app("serving(older)", more=f"METRICS = {texts | {'val_loss': 3.0, 'a,b': 1}!r}")
    path = run(f"{given} stop.max_rounds=2").path
    resume(path, ["stop.max_rounds=3"])
    result = aptevs_flwr.load(path)
    last = result.metrics.groupby("name").value.last()
    assert last[list(texts)].to_dict() == texts and result.rounds["train_a,b"].tolist() == [1] * 3
    assert len(pd.read_csv(path / "metrics.csv")) == 7 * result.summary["fits"]
    assert result.rounds.loss.isna().all()


def test_an_attack_that_overflows_an_app_is_a_result(run):
    more = "Client.fit = lambda self, arrays, config: ([arrays[0] ** 3], 10, {})"
    result = run(f"{app('serving(older)', more=more)} attack=noise stop.max_rounds=9")
    assert result.summary["stop_reason"] == "diverged" and result.summary["rounds"] < 9


def test_without_flowers_launchers_only_their_runtimes_are_lost(small):
    code = f"""
import sys, flwr.server, flwr.client, flwr.serverapp
for name in [name for name in sys.modules if "grpc_bidi" in name or "transport_pb2" in name]:
    sys.modules[name] = None
sys.modules["flwr.simulation"] = None
del flwr.server.start_server
from aptevs_flwr.app.cli import main
assert main({["run", *small, "stop.max_rounds=1"]!r}) == 0
assert main({["run", *small, "runtime=ray"]!r}) == 2
assert main(["host", "--secrets", sys.argv[1]]) == 2
"""
    from aptevs_flwr.runtimes.processes.credentials import generate

    generate(Path("secrets"))
    done = subprocess.run([sys.executable, "-c", code, "secrets"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "simulation engine" in done.stderr and "gRPC transport" in done.stderr


def test_runs_with_and_without_their_server_are_not_pooled(run):
    given = app("serving(older)")
    paths = [run(given).path, run(f"{given} seed=1 vehicle.server_app=for_weights").path]
    assert aptevs_flwr.compare(paths).costs.runs.tolist() == [1, 1]
