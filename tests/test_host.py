"""What a run does to the process and the machine that it runs on."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from packaging.version import Version
from pandas.compat._optional import VERSIONS
from support import OWN_CODE, ROOT, needs_namespaces, unswitched
from threadpoolctl import threadpool_info, threadpool_limits

import aptevs_flwr

CHECK = """
from flwr.supercore import telemetry
from ray._private import ray_constants
assert (telemetry.FLWR_TELEMETRY_ENABLED, ray_constants.ENABLE_RAY_CLUSTER) == ("0", False)
"""


@needs_namespaces
@pytest.mark.parametrize(
    "program",
    [
        "import flwr, ray; import aptevs_flwr.runtimes.launch",
        "from aptevs_flwr.app.sweep import Request, start\n"
        "start(Request.parse('cloud_rule=fedadam seed=0,1', is_sweep=True))",
    ],
)
@pytest.mark.deployment
def test_calls_out_are_off_in_any_order_of_imports(program):
    subprocess.run(
        ["unshare", "--net", sys.executable, "-c", program + CHECK], env=unswitched(), check=True
    )


@pytest.mark.parametrize("model", ["mlp", "plugins_for_tests.Awkward"])
def test_the_caller_keeps_its_threads_and_its_generator(model, small):
    def state():
        pools = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
        return torch.get_num_threads(), set(pools), torch.get_rng_state().tolist()

    given = dict(item.split("=") for item in small[:1]) | {"fleet.samples": 20, "road.edges": 2}
    given |= {"model": model, "code_dirs": OWN_CODE[11:-1].split(","), "stop.max_rounds": 1}
    with threadpool_limits(2):
        torch.set_num_threads(2)
        before = state()
        aptevs_flwr.run(given)
        assert state() == before
        env = aptevs_flwr.SchedulingEnv(given)
        env.reset()
        env.step([0, 0])
        assert state() == before


def test_our_lowest_jinja2_lets_pandas_write_latex():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lowest = {r.name: next(iter(r.specifier)) for r in map(Requirement, declared) if r.specifier}
    assert Version(lowest["jinja2"].version) >= Version(VERSIONS["jinja2"])


def test_a_killed_runs_temporary_folder_goes_at_the_next_start(tmp_path):
    from aptevs_flwr.support import scratch

    code = (
        "import os, aptevs_flwr.support.scratch as s\nwith s.folder('.'): os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", code])
    (abandoned,) = Path().glob("aptevs-*")
    Path("aptevs-not-ours").mkdir()
    with scratch.folder(".") as one, scratch.folder("."):
        assert one.exists() and not abandoned.exists()
    assert [path.name for path in Path().iterdir()] == ["aptevs-not-ours"]
