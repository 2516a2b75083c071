import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT

import aptevs_flwr
from aptevs_flwr.app import jobs
from aptevs_flwr.settings.request import Request


@pytest.mark.deployment
def test_the_notebook_ends_in_a_conclusion_and_a_figure(small):
    notebook = nbformat.read(ROOT / "examples" / "first_study.ipynb", 4)
    data_dir = small[0].partition("=")[2]
    quick = {"data_dir": data_dir, "stop.target": 0.3, "stop.patience": 0, "fleet.samples": 40}
    notebook.cells[1].source += f"\nsettings |= {quick!r}"
    client = NotebookClient(notebook, timeout=300, resources={"metadata": {"path": "."}})
    client.create_kernel_manager().transport = "ipc"
    client.execute()
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert sum("image/png" in data for data in shown) == 2 and Path("learning.pdf").exists()
    assert any(
        re.search("is the cheapest.*Sprint", d.get("text/html", ""), re.DOTALL) for d in shown
    )


@pytest.mark.deployment
@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_of_a_page_runs(page, small, monkeypatch, capsys):
    monkeypatch.setattr(jobs, "DEFAULTS", jobs.DEFAULTS | Request.parse(small))
    sweep = aptevs_flwr.sweep
    monkeypatch.setattr(
        aptevs_flwr, "sweep", lambda *args: sweep(*args, **{"hydra.launcher.n_jobs": 1}), False
    )
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    (block,) = (block for block in blocks if "sweep(" in block)
    exec(block, names := {"aptevs_flwr": aptevs_flwr})
    assert len(names["runs"].jobs) == 6 and Path("learning.pdf").exists()
    assert aptevs_flwr.compare(names["runs"]).conclusion in capsys.readouterr().out
