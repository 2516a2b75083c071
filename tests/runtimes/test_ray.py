import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from network import Network, addresses_in, traced
from support import (
    APTEVS,
    OWN_CODE,
    ROOT,
    command,
    marked,
    needs_namespaces,
    results_of,
    rounds_in,
    survivors,
    unswitched,
    wait_for,
)

from aptevs_flwr.app.cli import main
from aptevs_flwr.federation.experiment import Experiment

needs_strace = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
OWN_MODEL = f"{OWN_CODE} model=my_model.SmallNet"


@pytest.fixture
def own_config():
    """A user's module beside a config file, outside the working folder."""
    Path("project").mkdir()
    shutil.copy(ROOT / "examples" / "my_model.py", "project/beside.py")
    Path("project/study.yaml").write_text("model: beside.SmallNet\nout: results\n")
    return ["run", "--config", "project/study.yaml"]


@needs_namespaces
@needs_strace
@pytest.mark.deployment
def test_two_workers_equal_local_and_address_only_loopback(small, own_config, run):
    """With a home that the model reads, and a TMPDIR as long as Slurm's."""
    home, temp = Path("home").resolve(), Path("t" * 47).resolve()
    (home / ".ray").mkdir(parents=True), temp.mkdir()
    (home / ".ray" / "auth_token").write_text("a-token-of-this-test")
    with open("project/beside.py", "a") as file:
        file.write("\nimport os\nopen(os.path.expanduser('~/.ray/auth_token')).close()\n")
    env = unswitched() | {"HOME": str(home), "TMPDIR": str(temp)}
    with Network() as network:
        line = [
            *traced("calls.log"),
            *APTEVS,
            *own_config,
            *small,
            "runtime=ray",
            "runtime.workers=2",
        ]
        process = network.start(network.add(connected=False), line, env=env, stderr=subprocess.PIPE)
        assert (process.communicate(timeout=300)[1], process.returncode) == (b"", 0)
    assert {"127.0.0.1"} <= addresses_in("calls.log") <= {"127.0.0.1", "::1"}
    assert results_of(Path("project/results")) == results_of(
        run(f"{OWN_MODEL} runtime.workers=1").path
    )


@pytest.mark.deployment
def test_a_killed_workers_work_is_redone_and_sigterm_keeps_the_rounds(small, run, tmp_path):
    given = ["stop.target=1", "runtime=ray", "runtime.workers=1", "stop.max_rounds=9999", "out=out"]
    line, out = [*APTEVS, "run", *small, *given], Path("out")
    with subprocess.Popen(line, env=marked(tmp_path), stderr=subprocess.PIPE) as process:
        wait_for(lambda: rounds_in(out) >= 3 or process.poll())
        family = psutil.Process(process.pid).children(recursive=True)
        (worker,) = (p for p in family if "ClientAppActor" in str(p.cmdline()))
        worker.terminate()
        later = rounds_in(out) + 3
        wait_for(lambda: rounds_in(out) >= later or process.poll())
        process.terminate()
        assert process.communicate(timeout=60)[1].startswith(b"Interrupted")
        assert process.returncode == 130
    wait_for(lambda: not survivors(tmp_path), 5)
    limit = f"stop.max_rounds={rounds_in(out) + 2}"
    assert main(["resume", "out", "runtime=local", limit]) == 0
    assert results_of(out) == results_of(run(f"stop.target=1 runtime.workers=2 {limit}").path)


@pytest.mark.deployment
def test_a_vehicles_failure_ends_the_run_with_its_cause(small, tmp_path):
    given = [*small, OWN_CODE, "model=plugins_for_tests.FailsInTraining", "runtime=ray"]
    # Inside a Ray job, or under `uv run`, Ray would build an environment for its workers.
    job = {"RAY_JOB_CONFIG_JSON_ENV_VAR": '{"runtime_env": {"env_vars": {"A": "1"}}}'}
    job["RAY_RUNTIME_ENV_HOOK"] = "plugins_for_tests.ray_environment"
    done = command("run", *given, "runtime.workers=1", env=marked(tmp_path) | job)
    assert done.returncode == 1 and "bad layer" in done.stderr and "Traceback" not in done.stderr
    wait_for(lambda: not survivors(tmp_path), 5)


@pytest.mark.slow
@needs_namespaces
@needs_strace
def test_a_cluster_whose_worker_has_neither_the_data_nor_the_code(
    small, own_config, run, data_dir, tmp_path
):
    """The head has no cores, so all training is remote."""
    hidden = [data_dir, tmp_path / "project", os.environ["XDG_CACHE_HOME"]]
    hiding = [["mount", "-t", "tmpfs", "none", folder] for folder in hidden]
    with Network() as network:
        head, worker = network.add(), network.add()
        env = os.environ | {"HOME": str(tmp_path)}
        for address, options, setup in (
            (head, [f"--listen={head}:6379", "--cores=0"], []),
            (worker, [f"--join={head}:6379"], hiding),
        ):
            with (said := Path(f"{address}.txt")).open("w") as file:
                line = [*traced(f"{address}.log"), *APTEVS, "node", "--all-interfaces", *options]
                network.start(address, line, setup, stdout=file, env=env)
            wait_for(lambda said=said: "Ray runtime started" in said.read_text())
        line = [*APTEVS, *own_config, *small, "runtime=ray", f"runtime.address={head}:6379"]
        assert network.start(head, [*traced("run.log"), *line], env=env).wait(300) == 0
    assert results_of(Path("project/results")) == results_of(run(OWN_MODEL).path)
    used = set().union(*map(addresses_in, Path().glob("*.log")))
    assert {head, worker} <= used <= {head, worker, "127.0.0.1", "::1", "0.0.0.0", "::"}


# Asks the head at this address for the cluster's id, with no token, and prints how that ended.
STRANGER = """
import sys, grpc
from ray.core.generated import gcs_service_pb2 as calls, gcs_service_pb2_grpc as services
channel = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])
try:
    services.NodeInfoGcsServiceStub(channel).GetClusterId(calls.GetClusterIdRequest(), timeout=20)
    print("OK")
except grpc.RpcError as error:
    print(error.code().name)
"""


def printed(network, machine, *line, **options):
    process = network.start(machine, line, stdout=subprocess.PIPE, text=True, **options)
    return process.communicate(timeout=200)[0]


def listeners(network, machine):
    """Each listening socket's address, port and program."""
    rows = map(str.split, printed(network, machine, "ss", "-Hltnp").splitlines())
    return [
        (*row[3].replace("[::ffff:127.0.0.1]", "127.0.0.1").rsplit(":", 1), row[5]) for row in rows
    ]


def assert_closed_to_strangers(network, machine, process):
    found = listeners(network, machine)
    assert {address for address, _, _ in found} == {"127.0.0.1"}
    assert "10001" not in {port for _, port, _ in found}
    head = next(port for _, port, program in found if "gcs_server" in program)
    answer = printed(network, machine, sys.executable, "-c", STRANGER, f"127.0.0.1:{head}")
    assert answer == "UNAUTHENTICATED\n"
    raylet = next(p for p in psutil.Process(process.pid).children(True) if p.name() == "raylet")
    assert Path(raylet.environ()["RAY_AUTH_TOKEN_PATH"]).stat().st_mode & 0o077 == 0
    socket = next(part for part in raylet.cmdline() if "raylet_socket_name" in part)
    assert any(each.stat().st_mode & 0o077 == 0 for each in Path(socket.split("=")[1]).parents)


@needs_namespaces
@pytest.mark.deployment
def test_a_default_runs_ray_admits_no_stranger(small):
    given = ["stop.target=1", "runtime=ray", "runtime.workers=1", "stop.max_rounds=9999", "out=out"]
    with Network() as network:
        machine = network.add()
        process = network.start(machine, [*APTEVS, "run", *small, *given])
        wait_for(lambda: rounds_in(Path("out")) or process.poll())
        assert_closed_to_strangers(network, machine, process)


@needs_namespaces
@pytest.mark.deployment
def test_a_node_admits_only_its_token_and_listens_only_where_it_is_told(small, run, tmp_path):
    own, other = (os.environ | {"HOME": str(tmp_path / name)} for name in ("own", "other"))
    with Network() as network:
        machine, merged = network.add(), {"stderr": subprocess.STDOUT}
        said = printed(network, machine, *APTEVS, "node", f"--listen={machine}:6379", **merged)
        assert f"cannot listen on {machine} alone" in said and not listeners(network, machine)
        with Path("node.txt").open("w") as file:
            line = [*APTEVS, "node", "--listen=127.0.0.1:6379", "--cores=1"]
            node = network.start(machine, line, stdout=file, env=own)
        wait_for(lambda: "Ray runtime started" in Path("node.txt").read_text() or node.poll())
        assert_closed_to_strangers(network, machine, node)
        job = [*APTEVS, "run", *small, "runtime=ray", "runtime.address=127.0.0.1:6379"]
        assert "its token" in printed(network, machine, *job, env=other, **merged)
        joining = [*APTEVS, "node", "--join=127.0.0.1:6379"]
        wrong = other | {"RAY_AUTH_TOKEN": "another"}
        assert "its token" in printed(network, machine, *joining, env=wrong, **merged)
        assert "Stopped at" in printed(network, machine, *job, "out=out", env=own)
    assert results_of(Path("out")) == results_of(run().path)


@pytest.mark.parametrize(("workers", "gpus", "share"), [(8, 3, 0.3333), (2, 1, 0.5), (2, 4, 1)])
def test_every_worker_fits_on_one_card(workers, gpus, share):
    from aptevs_flwr.runtimes.ray import gpu_share

    assert gpu_share(workers, gpus) == share and gpus * int(1 / share) >= workers


def test_the_driver_of_a_cluster_needs_no_gpu(settings_of):
    settings = settings_of("runtime=ray runtime.address=127.0.0.1:1 device=cuda")
    assert Experiment(settings).settings.device == "cuda"
