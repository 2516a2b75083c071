import argparse
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from joblib import Parallel
from support import OWN_CODE, ROOT

from aptevs_flwr import InputError
from aptevs_flwr.app.cli import main
from aptevs_flwr.app.jobs import expand
from aptevs_flwr.app.league import playing, terms, tuning, widening
from aptevs_flwr.settings import tracks
from aptevs_flwr.settings.request import Request
from benchmarks import league, league_pages

MINE = [OWN_CODE, "scheduler=my_scheduler.Widening", "hydra/launcher=basic", "out=out"]
FIXED = "scheduler=fixed scheduler.m=3 scheduler.n=2"
STORED = tracks.names()


def in_process(action, **args):
    return action(argparse.Namespace(**args), Parallel(1, return_as="generator"))


@pytest.fixture(scope="module")
def tiny_league(small, tmp_path_factory):
    pytest.importorskip("optuna", reason="needs the `optuna` extra")
    folder = tmp_path_factory.mktemp("league")
    easy = "stop.target=0.3 stop.patience=0 stop.max_rounds=30 selection=random allocation=simple"
    track = {
        **{"version": 1, "title": "Tiny", "terms": f"{' '.join(small[:-2])} {easy}"},
        **{"seeds": 2, "heat_seeds": 1, "tuning_seeds": [100], "trials": 2, "papers_levers": True},
        "shared": {"start": "train.lr=0.05", "search": "train.lr=tag(log,interval(0.02,0.2))"},
        "methods": {
            "fixed": {"start": FIXED},
            "planner": {"start": "scheduler=planner", "ours": True},
        },
    }
    (folder / "tracks.yaml").write_text(yaml.safe_dump({"tracks": {"highway": track}}))
    (folder / "results").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tracks, "FOLDER", folder)
        in_process(league.run, track="highway", methods=[], again=False)
    return folder


@pytest.fixture
def track(tiny_league, monkeypatch):
    monkeypatch.setattr(tracks, "FOLDER", Path(shutil.copytree(tiny_league, "league")).resolve())
    return tracks.track("highway")


def test_an_entry_is_ranked_against_the_best_rival(track, capsys):
    assert main(["league", *MINE, "train.lr=0.05"]) == 0
    table = pd.read_csv("out/league.csv", index_col="method")
    own = pd.read_csv("out/report/runs.csv").sort_values("seed").cost.to_numpy()
    rival = pd.read_csv(track.runs_file).query("method == 'fixed'").cost.to_numpy()
    assert table.change_percent["fixed"] == 0
    assert table.change_percent["Widening"] == pytest.approx(
        100 * np.sqrt((own / rival).prod()) - 100, abs=0.1
    )
    assert "Against the leader" in capsys.readouterr().out and Path("out/league.png").exists()

    assert main(["resume", "out", "stop.max_rounds=99"]) == 2
    assert "cannot be ranked: stop.max_rounds" in capsys.readouterr().err
    manifest = json.loads(Path("out/sweep.json").read_text())
    for mark in (True, {"track": "highway", "version": 2}):  # the first is a release's
        Path("out/sweep.json").write_text(json.dumps(manifest | {"league": mark}))
        assert main(["resume", "out"]) == 0
        assert "not ranked again" in capsys.readouterr().out


def test_an_entry_gets_the_tuning_and_the_costs_of_a_stored_method(track):
    entry = ["method=fixed", "train.lr=0.05", *FIXED.split(), "hydra/launcher=basic", "out=out"]
    assert main(["league", *entry, "--tune"]) == 0
    stored = pd.read_csv(track.trials_file).query("method == 'fixed'")
    assert pd.read_csv("out/trials.csv").cost.tolist() == pytest.approx(stored.cost.tolist())
    table = pd.read_csv("out/league.csv", index_col="method")
    assert table.change_percent["fixed (yours)"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ("road.edges=2", "road.edges is the same for all"),
        ("seed=7", "seed is the same for all"),
        ("compression=qsgd", "compression"),
        ("selection=oort", "selection"),
        ("--track town", "no track town"),
        ("--tune scheduler.typo=range(1,4)", "no key scheduler.typo"),
        ("--tune stop.target=interval(0.1,0.3)", "no setting of a method"),
        ("--tune train.lr=0.1", "takes ranges"),
        ("--tune train.lr=interval(2,1)", "must rise"),
    ],
)
def test_an_entry_on_other_terms_is_refused_at_once(given, named, track, capsys):
    assert main(["league", *MINE, *given.split()]) == 2
    assert named in capsys.readouterr().err and not Path("out").exists()


def test_the_papers_track_ranks_no_further_lever(track, capsys):
    method = ["scheduler=constant", "scheduler.m=3", "scheduler.edge_rounds=1", "train.lr=0.05"]
    outcome = playing.played(track, playing.settings_on(track, Request.parse(method)))
    assert outcome.stop_reason == "target" and not outcome.sound
    assert main(["league", *method, "hydra/launcher=basic", "out=out"]) == 2
    assert "the first M edges" in capsys.readouterr().err


def test_a_changed_method_or_charge_makes_the_stored_results_stale(track, monkeypatch):
    assert in_process(league.check) is None
    from aptevs_flwr.scheduling.baselines import Fixed

    with monkeypatch.context() as patch:
        patch.setattr(Fixed, "decide", lambda _, seen: (3, 2 if seen.round == 1 else 1))
        assert "run highway fixed --again" in in_process(league.check)
    runs = pd.read_csv(track.runs_file)
    elsewhere = runs.assign(first_loss=runs.first_loss * 1.001, cost=runs.cost * 1.1)
    elsewhere.to_csv(track.runs_file, index=False)
    assert in_process(league.check) is None
    elsewhere.assign(first_energy_j=runs.first_energy_j * 1.001).to_csv(track.runs_file)
    assert "first_energy_j" in in_process(league.check)


@pytest.mark.parametrize(
    ("text", "best", "widened"),
    [
        ("x=tag(log,interval(1,100))", 90, (1000, 316)),
        ("x=tag(log,interval(1,100))", 1.2, (0.1, 0.316)),
        ("x=interval(0.5,0.9)", 0.9, (1, 0.95)),
        ("x=range(1,4)", 3, (4, 4)),
        ("x=interval(0,5)", 0, None),
        ("x=interval(0,5)", 4, None),
    ],
)
def test_a_range_widens_at_the_end_where_its_best_value_lies(text, best, widened):
    assert next(widening.beyond(Request.parse(text)["x"], best), None) == widened


def test_a_search_follows_a_best_value_out_of_its_range(track, monkeypatch):
    def played(_, settings, ceiling):
        cost = 1 + math.log(settings.train.lr / 0.6) ** 2 + 3 - settings.as_dict()["scheduler"]["m"]
        return argparse.Namespace(sound=cost <= ceiling, cost=cost, stop_reason="cut_off")

    monkeypatch.setattr(playing, "played", played)
    longer = track.model_copy(update={"trials": 6})
    search = tuning.Tuning(
        longer, Request.parse(f"{FIXED} train.lr=0.2"), Request.parse("scheduler.m=range(1,4)")
    )
    assert len(list(search.trials())) == 6
    assert search.best["train.lr"] > 0.3
    assert search.ranges["scheduler.m"].high == 3  # the road has no more


def test_a_range_applies_only_under_the_choice_that_has_its_key(track, monkeypatch):
    outcome = argparse.Namespace(sound=True, cost=1.0)
    monkeypatch.setattr(playing, "played", lambda *_: outcome)
    free = track.model_copy(update={"trials": 8, "papers_levers": False})
    start = [*FIXED.split(), "train.lr=0.05", "timing=deadline", "timing.late=carry"]
    search = tuning.Tuning(
        free,
        Request.parse(start),
        Request.parse("timing=sync,deadline timing.deadline_s=interval(1,3)"),
    )
    seen = [(t.cost, "timing=sync" in t.settings, "timing." in t.settings) for t in search.trials()]
    assert set(seen) == {(1, True, False), (1, False, True)}


@pytest.mark.parametrize("name", STORED)
def test_every_stored_method_had_equal_effort_on_the_tracks_terms(name):
    track = tracks.track(name)
    runs, trials = pd.read_csv(track.runs_file), pd.read_csv(track.trials_file)
    assert trials.method.value_counts().to_dict() == dict.fromkeys(track.methods, track.trials)
    best = trials.loc[trials.groupby("method").cost.idxmin()]
    assert dict(zip(best.method, best.settings, strict=True)) == track.tuned()
    for seeds in runs.groupby("method").seed.agg(list):
        assert seeds in (list(range(track.heat_seeds)), list(range(track.seeds)))
    assert min(track.tuning_seeds) >= track.seeds and set(runs.version) == {track.version}
    for words in best.settings:
        terms.check(track, playing.settings_on(track, Request.parse(words)))
    jobs = expand(Request({"study": f"league_{name}", "seed": 0}))
    assert sorted(job["method"] for job in jobs) == sorted(track.methods)


def test_the_manuals_tables_are_those_of_the_stored_runs():
    for page in league_pages.PAGES:
        assert "<!-- end -->" in page.read_text()
        assert league_pages.rewritten(page) == page.read_text()


def test_every_stored_table_has_its_runs():
    measured = {"emulation", "sionna"}  # whose tables are the measurements themselves
    folders = [path for path in (ROOT / "docs/results").iterdir() if path.is_dir()]
    assert {path.name for path in folders if not (path / "runs.csv").exists()} == measured


def test_results_of_another_version_are_not_ranked(track):
    from aptevs_flwr.app.league.standings import standings_of

    with pytest.raises(InputError, match="not of version 2"):
        standings_of(track.model_copy(update={"version": 2}))
