import signal
import subprocess
from pathlib import Path

import pytest
from cluster import needs_slurm, running_slurm
from support import APTEVS, needs_namespaces, results_of, rounds_in, wait_for

import aptevs_flwr
from aptevs_flwr.app.cli import main

pytest.importorskip("hydra_plugins.hydra_submitit_launcher", reason="needs the `slurm` extra")
pytestmark = [needs_slurm, needs_namespaces, pytest.mark.deployment]
ENDLESS = ["stop.patience=99999", "stop.max_rounds=99999", "scheduler=fpevs"]


@pytest.fixture(scope="module")
def slurm():
    with running_slurm() as cluster:
        yield cluster


def at_work(slurm, small, seeds):
    """A driver whose first two jobs have rounds."""
    line = [*APTEVS, "run", "-m", *small, *ENDLESS, f"seed={seeds}", "out=study"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    driver = slurm.start([*line, "hydra/launcher=submitit_slurm"], **pipes)
    jobs = [Path(f"study/00{seed}_seed={seed}") for seed in (0, 1)]
    wait_for(lambda: all(map(rounds_in, jobs)) or driver.poll() is not None)
    assert driver.poll() is None, driver.communicate()
    return driver, jobs


def test_jobs_stop_with_their_driver_and_a_killed_ones_with_the_next_resume(slurm, small, run):
    driver, jobs = at_work(slurm, small, "0,1,2")
    assert {name for _, name, _ in slurm.queue()} == {"aptevs-study"}
    driver.send_signal(signal.SIGINT)
    assert driver.communicate(timeout=90)[1].startswith("Interrupted")
    assert driver.returncode == 130 and not slurm.queue()

    earlier = rounds_in(jobs[0])
    driver = slurm.start([*APTEVS, "resume", "study"], stdout=subprocess.DEVNULL)
    wait_for(lambda: rounds_in(jobs[0]) > earlier + 1)
    driver.kill()
    driver.wait()
    for job, _, _ in slurm.queue():
        slurm.ask("scontrol", "suspend", job)
    limit = f"stop.max_rounds={max(map(rounds_in, jobs)) + 3}"
    line = [*APTEVS, "resume", "study", limit, "hydra/launcher=basic"]
    assert slurm.start(line, stdout=subprocess.DEVNULL).wait(200) == 0
    assert not slurm.queue() and not list(Path("study").glob("*/failure.txt"))
    assert results_of(jobs[0]) == results_of(run(f"{' '.join(ENDLESS)} {limit}").path)


def test_cancelled_jobs_are_reported_and_resume(slurm, small):
    driver, jobs = at_work(slurm, small, "0,1,2")
    assert [state for _, _, state in slurm.queue()] == ["RUNNING", "RUNNING", "PENDING"]
    slurm.ask("scancel", "--name=aptevs-study")
    said, error = driver.communicate(timeout=90)
    assert driver.returncode == 1 and "Traceback" not in error
    assert said.count("was cancelled") == 3 and "jobs failed: 3" in error
    rounds = max(map(rounds_in, jobs)) + 1
    assert main(["resume", "study", f"stop.max_rounds={rounds}", "hydra/launcher=basic"]) == 0
    assert aptevs_flwr.load("study").jobs["rounds"].tolist() == [rounds] * 3
