import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from support import ROOT

import aptevs_flwr
from aptevs_flwr.app.cli import main

# A fault in our own code, met by the trial merge, which has to tell it from a user's.
REFUSED = ["cloud_rule=flwr.serverapp.strategy.FedAvg", "cloud_rule.arrayrecord_key=[1]"]


@pytest.mark.deployment
def test_the_wheel_runs_and_reports_outside_the_checkout(small):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()]
    subprocess.run(build, cwd=ROOT, check=True)
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--target=site-packages",
    ]
    subprocess.run([*install, *Path().glob("*.whl")], check=True)
    code = f"""from aptevs_flwr.app import cli
from aptevs_flwr.settings import hydra
print(hydra.CONF)
assert cli.main({["run", *small, "out=out"]!r}) == cli.main(["report", "out"]) == 0
assert cli.main({["run", *small, *REFUSED]!r}) == 2"""
    env = os.environ | {"PYTHONPATH": "site-packages"}
    out = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert Path(out.splitlines()[0]) == Path("site-packages/aptevs_flwr/conf").resolve()
    assert Path("out/report.html").exists()


def test_there_is_one_version_and_every_pin_is_plain(capsys):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == version
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out.split()[-1] == aptevs_flwr.__version__ == version
    assert {"run", "sweep"} <= set(dir(aptevs_flwr))
    pins = (ROOT / "constraints.txt").read_text().splitlines()
    assert pins and all(re.fullmatch(r"[\w.-]+==[\w.]+", pin) for pin in pins)
