"""No Docker engine is needed: the compose file's services run in network namespaces."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from network import Network
from support import APTEVS, ROOT, needs_namespaces, results_of, rounds_in, wait_for

COMPOSE = ROOT / "docker" / "compose.yaml"
FAKE_DOCKER = """#!/bin/sh
echo "$* [$APTEVS_EDGES]" >> calls
case "$*" in
    *" run "*) printf %s "$APTEVS_SETTINGS" > settings; echo 5 ;;
    *" ps "*) echo cloud-1 ;;
    *State.Status*) if [ -e seen ]; then echo exited; else touch seen; echo restarting; fi ;;
    *State.ExitCode*) echo "$CLOUD_STATUS" ;;
esac
"""


def compose_file(**variables):
    text = re.sub(r"\$\{(\w+):-(.*?)\}", lambda m: variables.get(m[1], m[2]), COMPOSE.read_text())
    return yaml.safe_load(text)


def test_nothing_is_published_and_only_prepare_has_a_way_out():
    document = compose_file()
    for name, service in document["services"].items():
        assert "ports" not in service
        inside = all(document["networks"][net].get("internal") for net in service["networks"])
        assert inside == service["restart"].startswith("on-failure") == (name != "prepare")


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_compose_itself_reads_the_commands_as_these_tests_do():
    variables = {"APTEVS_SETTINGS": "'cost.alpha=[0.1,0.5,0.4]' 'data_dir=a b'"}
    line = ["docker-compose", "-f", COMPOSE, "config", "--format", "json"]
    theirs = json.loads(subprocess.check_output(line, env=os.environ | variables))["services"]
    for name, service in compose_file(**variables)["services"].items():
        assert theirs[name]["command"] == shlex.split(service["command"])


@pytest.mark.parametrize("status", [0, 3])
def test_up_passes_settings_as_text_and_exits_with_the_clouds_status(status, tmp_path):
    Path("docker").write_text(FAKE_DOCKER)
    Path("docker").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CLOUD_STATUS": str(status)}
    settings = ["road.edges=5", "data_dir=it's $(touch ran); here"]
    done = subprocess.run([ROOT / "docker" / "up.sh", *settings, "out=out"], env=env)
    calls = Path("calls").read_text()
    assert done.returncode == status and not Path("ran").exists()
    assert shlex.split(Path("settings").read_text()) == settings
    assert "up --detach [5]" in calls and f"cp cloud-1:/mnt/results/run/. {tmp_path}/out" in calls
    assert ("volume rm" in calls) == (status == 0)


def mounts(service):
    """A service sees its own volumes, and the others' names."""
    lines = [["mount", "-t", "tmpfs", "none", "/mnt"], ["mount", "--bind", "hosts", "/etc/hosts"]]
    for volume in service["volumes"]:
        if isinstance(volume, dict):
            volume = f"{volume['source']}:{volume['target']}" + ":ro" * volume["read_only"]
        source, target, *mode = volume.split(":")
        Path(source).mkdir(exist_ok=True)
        lines += [["mkdir", target], ["mount", "--bind", "-o", *(mode or ["rw"]), source, target]]
    return [*lines, ["cd", service["working_dir"]]]


@needs_namespaces
def test_the_services_own_commands_train_together_and_a_restarted_cloud_resumes(small, data_dir):
    given = ["road.edges=2", "stop.target=1", "stop.max_rounds=30"]
    shutil.copytree(data_dir, "input/data")
    settings = [item for item in small if "runtime" not in item] + [*given, "data_dir=data"]
    variables = {"APTEVS_SETTINGS": shlex.join(settings), "APTEVS_INPUT": "input"}
    services = compose_file(APTEVS_EDGES="2", **variables)["services"]
    bare = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with Network() as network:
        names = [name for name, service in services.items() for _ in range(service.get("scale", 1))]
        places = {network.add(connected=name != "prepare"): name for name in names}
        Path("hosts").write_text("".join(f"{ip} {name}\n" for ip, name in places.items()))

        def start(address, line=None):
            service = services[places[address]]
            env = service["environment"] | bare | {"RESOLV_MULTI": "on"}
            line = line or [*APTEVS, *shlex.split(service["command"])]
            return network.start(address, line, mounts(service), env=env)

        prepare, *others = places
        assert start(prepare).wait(120) == 0
        running, out = {address: start(address) for address in others}, Path("results/run")
        (cloud,) = (address for address in others if places[address] == "cloud")
        wait_for(lambda: rounds_in(out) >= 2)
        running[cloud].kill()
        running[cloud].wait()
        checks = {ip: services[places[ip]].get("healthcheck") for ip in others}
        health = {ip: start(ip, check["test"][1:]).wait() for ip, check in checks.items() if check}
        assert [places[ip] for ip, status in health.items() if status] == ["cloud"]
        assert rounds_in(out) < 30
        running[cloud] = start(cloud)
        assert {process.wait(120) for process in running.values()} == {0}
    # As bare as the services, since a variable such as OPENBLAS_CORETYPE changes the rounding.
    env = bare | {"XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]}
    subprocess.run([*APTEVS, "run", *small, *given, "out=local"], env=env, check=True)
    assert results_of(out) == results_of(Path("local"))
