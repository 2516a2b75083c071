import re

import pandas as pd
from support import ROOT

import aptevs_flwr
from aptevs_flwr.settings.compose import compose
from aptevs_flwr.settings.hydra import CONF
from aptevs_flwr.settings.schema import flatten

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def named_in(*pages):
    text = "".join((ROOT / "docs" / page).read_text() for page in pages)
    return set(re.findall(r"`([\w.*]+)", text))


def test_every_key_and_choice_is_documented():
    choices = [path for path in CONF.glob("*/*.yaml") if path.stem not in ("custom", "table")]
    choices.remove(CONF / "league" / "tracks.yaml")
    assert {path.stem for path in choices} <= named_in("settings.md", "sweeps.md")
    groups = (
        "scheduler",
        "selection",
        "partition",
        "traffic",
        "cloud_rule",
        "timing",
        "compression",
    )
    keys = set()
    for path in (path for path in choices if path.parent.name in groups):
        needed = {
            "trace": "traffic.file=.",
            "agent": "scheduler.sb3_file=.",
            "edge": "traffic=ring",
        }
        given = [f"{path.parent.name}={path.stem}", needed.get(path.stem, "seed=0")]
        keys |= set(flatten(compose(given).as_dict()))
    keys = {re.sub(r"^(\w+\.\w+)\.\w+$", r"\1.*", key) for key in keys}
    chosen = {key for key in keys if key.endswith((".name", ".kind", "._target_"))}
    assert keys - chosen <= named_in("settings.md")


def test_every_public_name_and_stored_field_is_documented(run):
    assert set(aptevs_flwr.__all__) <= named_in("python.md", "own-code.md")
    result = run()
    decisions = pd.read_csv(result.path / "decisions.csv")
    assert {
        *decisions,
        *result.rounds,
        *result.uploads,
        *result.vehicles,
        *result.summary,
    } <= named_in("run-folder.md")


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((.+?)\)", page.read_text())
    ]
    assert links
    for page, link in links:
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.replace(" ", "-")) for h in headings], link


def test_the_page_on_trust_quotes_the_stored_measurements():
    page = (ROOT / "docs" / "trust.md").read_text().replace("−", "-")
    for row in pd.read_csv(ROOT / "docs/results/emulation/summary.csv").itertuples():
        (line,) = (line for line in page.splitlines() if line.startswith(f"| `{row.case}` "))
        figures = (row.median, row.low, row.high, row.worst_round)
        assert re.findall(r"[+-][\d.]+%", line) == [f"{figure:+.1%}" for figure in figures]
