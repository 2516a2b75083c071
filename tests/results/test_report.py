import csv
import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import aptevs_flwr
from aptevs_flwr import InputError
from aptevs_flwr.results.report import write_report

QUICK = "stop.target=0.15 stop.patience=0 stop.max_rounds=30"
IDS = ["=1+1", "</script><img src=x onerror=document.title='run'>", "007", "NA", "'quoted"]


@pytest.fixture(scope="module")
def finished(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    for seed in (0, 1):
        for n in (1, 2):
            pair = f"scheduler=fixed scheduler.m=2 scheduler.n={n}"
            run(f"{QUICK} {pair} seed={seed} out={folder / f'n{n}_{seed}'}")
    return folder


@pytest.fixture
def folder(finished):
    return Path(shutil.copytree(finished, "sweep"))


@pytest.fixture(scope="module")
def browse():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    problems = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda r: r.url.endswith("alone.html") or problems.append(r.url))

        def open_alone(report):
            page.goto(Path(shutil.copy(report, "alone.html")).resolve().as_uri())
            assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
            return page, problems

        yield open_alone


@pytest.fixture
def odd_names(run):
    """Vehicles with awkward ids, which drive out of the only cell."""
    with open("trace.csv", "w", newline="") as file:
        rows = [(t, name, 20 * t + 9 * k, 0) for t in range(60) for k, name in enumerate(IDS)]
        csv.writer(file).writerows([("time", "id", "x", "y"), *rows])
    layout = "traffic=trace traffic.file=trace.csv road.sites=[[0,10]] road.radius_m=150"
    return run(f"{layout} channel.blocks=5 scheduler=fixed scheduler.m=1 scheduler.n=5")


def test_ids_stay_text_in_a_spreadsheet_and_come_back_whole(odd_names):
    cells = pd.read_csv(odd_names.path / "uploads.csv", keep_default_na=False).vehicle
    assert "'=1+1" in set(cells) and not cells.str.startswith("=").any()
    assert set(odd_names.uploads.vehicle) == set(IDS)


def test_the_replay_in_a_browser(odd_names, browse):
    write_report(odd_names.path)
    page, problems = browse(odd_names.path / "report.html")
    pictures, dropouts = set(), ""
    for frame in range(int(page.get_attribute("#time", "max")) + 1):
        page.fill("#time", str(frame))
        pictures.add(page.evaluate("document.getElementById('road').toDataURL()"))
        dropouts += page.inner_text("#lost")
    lost = odd_names.uploads.query("outcome == 'left'").vehicle
    assert IDS[1] in set(lost) and all(f"{name} (left)" in dropouts for name in lost)
    assert len(pictures) > 10 and "round 4" in page.inner_text("#status")
    assert "missed the target" in page.inner_text("body")
    assert page.title() == "fixed 1×5 on fmnist, seed 0" and not problems


def test_a_report_outlives_its_trace(odd_names):
    Path("trace.csv").unlink()
    assert "no replay of the road" in write_report(odd_names.path)


def test_a_sweeps_page_tables_and_figures(folder, run, browse):
    run(f"{QUICK} scheduler=fpevs scheduler.name='=$<b>&_$' out=sweep/odd")
    write_report(folder)
    page, problems = browse(folder / "report.html")
    assert "=$<b>&_$" in page.inner_text("body") and "within noise" in page.inner_text("body")
    assert page.locator("img").count() >= 3 and not problems
    assert (folder / "report/grid_1.pdf").read_bytes().startswith(b"%PDF")
    assert r"=\$<b>\&\_\$" in (folder / "report/costs.tex").read_text()
    costs = pd.read_csv(folder / "report/costs.csv", index_col="method").cost
    a, b = (aptevs_flwr.load(folder / f"n1_{seed}").summary["cost"] for seed in (0, 1))
    assert costs["fixed 2×1"] == pytest.approx((a * b) ** 0.5, rel=1e-5)
    assert "'=$<b>&_$" in costs


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda job: (job / "summary.json").unlink(), "unfinished"),
        (lambda job: (job / "summary.json").write_text('{"format": 1}'), "summary.json is damaged"),
        (lambda job: (job / "config.yaml").write_text("{"), "config.yaml is damaged"),
        (lambda job: (job / "rounds.csv").write_text("round\n1\n"), "rounds.csv is damaged"),
    ],
)
def test_a_bad_folder_is_named_and_skipped(damage, cause, folder):
    damage(folder / "n2_1")
    with pytest.warns(UserWarning, match=f"n2_1.*{cause}"):
        sweep = aptevs_flwr.load(folder)
    assert list(sweep.skipped) == ["n2_1"] and len(sweep.jobs) == 3
    assert sweep.rounds.groupby("job").cost.sum().to_dict() == pytest.approx(
        sweep.jobs.cost.to_dict()
    )


def test_other_prices_are_not_ranked_until_they_are_made_equal(run):
    for name, alpha in (("a", "[0.1,0.5,0.4]"), ("b", "[0.8,0.1,0.1]")):
        run(f"{QUICK} scheduler=fpevs cost.alpha={alpha} out=mixed/{name}")
    assert "differ in α. Such costs are not comparable" in write_report(Path("mixed"))
    assert pd.read_csv("mixed/report/costs.csv")["rank"].isna().all()
    write_report(Path("mixed"), alpha=[0, 1, 0], beta=[1, 2, 1])
    costs = pd.read_csv("mixed/report/costs.csv")
    assert costs["rank"].tolist() == [1, 1]
    assert costs.cost.tolist() == pytest.approx((2 * costs.delay_s).tolist(), rel=1e-5)
    with pytest.raises(InputError, match="add up to 1"):
        write_report(Path("mixed"), alpha=[1, 1, 1])
    with pytest.raises(InputError, match="--baseline nobody: choose from"):
        write_report(Path("mixed"), baseline="nobody")
