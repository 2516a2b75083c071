"""Tables, LEAF's JSON, and datasets that are read lazily."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import OWN_CODE, ROOT, results_of, resume

import aptevs_flwr
from aptevs_flwr import InputError
from aptevs_flwr.app.cli import main
from aptevs_flwr.federation.builtin import data

SIZES = {"car10": 50, "car2": 20, "van": 30}
SHORT = "stop.target=1 scheduler=fixed scheduler.m=1 scheduler.n=3 road.edges=1 train.lr=0.1"


@pytest.fixture
def table():
    rng, owners = np.random.default_rng(0), np.repeat(list(SIZES), list(SIZES.values()))
    speed, rpm = rng.normal([20, 3000], [5, 400], (100, 2)).round(2).T
    label = np.where(speed > 20, "fast", "slow")
    return pd.DataFrame({"vehicle_id": owners, "speed": speed, "rpm": rpm, "label": label})


@pytest.fixture
def loaded(settings_of):
    def load(path, given=""):
        settings = settings_of(f"task.path={path} stop.target=1 {given}")
        return [data.load(settings, split) for split in ("test", "train")][::-1]

    return load


def parked(names):
    rows = [f"{time_s},{name},{x},0" for time_s in (0, 9999) for x, name in enumerate(names)]
    Path("parked.csv").write_text("\n".join(["time,id,x,y", *rows]))
    return "traffic=trace traffic.file=parked.csv"


def test_a_tables_rows_go_to_the_vehicles_that_it_names(table, run):
    table.to_csv("own.csv")
    road = parked(["van", "bus", "car2", "car10"])
    result = run(f"task.path=own.csv {SHORT} {road} evaluation=vehicles")
    samples = result.uploads.groupby("vehicle").samples.first().to_dict()
    assert samples == {"car10": 40, "car2": 16, "van": 24} and result.summary["accuracy"] > 0.8
    said = (result.path / "events.log").read_text()
    assert "80 rows to train on and 20 to test; 2 standardised features (speed, rpm)" in said
    assert "0=fast, 1=slow" in said and "never connect: 1" in said


def test_on_an_open_road_they_take_turns_and_a_ring_must_fit(table, run):
    table.to_csv("own.csv", index=False)
    assert set(run(f"task.path=own.csv {SHORT}").uploads.samples) == {40, 16, 24}
    with pytest.raises(InputError, match="traffic.vehicles=3"):
        run(f"task.path=own.csv {SHORT} traffic=ring")
    with pytest.raises(InputError, match="car2 is a vehicle's id, but car10 is not"):
        run(f"task.path=own.csv {SHORT} {parked(['van', 'car2', 'car11'])}")


def test_a_table_is_read_alike_however_it_was_saved(table, loaded):
    table.to_csv("plain.csv", index=False)
    loud = table.rename(columns=str.upper)
    text = loud.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    Path("excel.CSV").write_text(f"Fleet data;;;\r\n;;;\r\n{text};;;\r\n", "utf-8-sig", newline="")
    table.to_csv("tabs.tsv.gz", sep="\t")
    table.to_parquet("own.parquet")
    train, test = loaded("plain.csv", "task.standardise=false")
    assert sorted([*train.samples[:, 1], *test.samples[:, 1]]) == pytest.approx(sorted(table.rpm))
    assert (train.labels == (train.samples[:, 0] <= 20)).all()
    for name in ("excel.CSV", "tabs.tsv.gz", "own.parquet"):
        assert [each.digest for each in loaded(name)] == [x.digest for x in loaded("plain.csv")]


def test_a_split_column_and_numbers_as_targets(table, loaded):
    table.assign(split=["Train"] * 90 + ["test"] * 10).to_csv("own.csv", index=False)
    train, test = loaded("own.csv", "objective=regression task.label=rpm task.ignore=[label]")
    assert train.shape == (1,) and list(test.labels[:, 0]) == pytest.approx(list(table.rpm[90:]))
    assert abs(train.samples.mean()) < 1e-5 and train.samples.std() == pytest.approx(1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t.rename(columns={"label": "state"}), "set task.label to one of vehicle_id"),
        (lambda t: t.assign(target=1), "task.label=label or task.label=target"),
        (lambda t: t.assign(id=range(100)), r"and so is no feature; set 'task.ignore=\[id\]'"),
        (lambda t: t.assign(road="A7"), "line 2: 'A7' in column road is no number"),
        (lambda t: t.assign(rpm=t.rpm.where(t.index != 5)), "line 7: an empty cell in column rpm"),
        (lambda t: t.assign(split="other"), "in column split is none of train"),
    ],
)
def test_what_a_table_leaves_in_doubt_is_refused(change, cause, table, loaded):
    change(table).to_csv("own.csv", index=False)
    with pytest.raises(InputError, match=cause):
        loaded("own.csv")


def as_leaf(path, users):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"users": list(users), "user_data": users}))


def test_leaf(loaded, run):
    def own(count, label):
        return {"x": [[label + row / 99] * 4 for row in range(count)], "y": [label] * count}

    as_leaf(Path("leaf/train/0.json"), {"f1": own(30, 0)})
    as_leaf(Path("leaf/train/1.json"), {"f2": own(20, 1)})
    as_leaf(Path("leaf/test/0.json"), {"f2": own(3, 1), "f1": own(4, 0)})
    train, test = loaded("leaf", "task.image_size=2")
    assert train.samples.shape == (50, 1, 2, 2) and list(test.owners) == ["f2"] * 3 + ["f1"] * 4
    result = run(f"task.path=leaf {SHORT} traffic=ring traffic.vehicles=2 evaluation=vehicles")
    assert result.uploads.groupby("vehicle").samples.first().tolist() == [30, 20]
    as_leaf(Path("plays.json"), {"lear": {"x": ["abc", "bca"] * 5, "y": ["z", "a"] * 5}})
    train, test = loaded("plays.json")
    assert len(test) == 2 and {*map(tuple, np.c_[train.samples, train.labels])} == {
        (0, 1, 2, 1),
        (1, 2, 0, 0),
    }
    as_leaf(Path("faces.json"), {"a": {"x": ["1.jpg", "2.jpg"], "y": [0, 1]}})
    with pytest.raises(InputError, match="faces.json: each x must be numbers or text"):
        loaded("faces.json")


def test_a_class_may_be_missing_from_the_test_set(run):
    rng = np.random.default_rng(0)
    arrays = {"x_train": rng.random((80, 3)), "x_test": rng.random((9, 3))}
    np.savez("rare.npz", **arrays, y_train=np.arange(80) % 4, y_test=np.arange(9) % 3)
    result = run("task.path=rare.npz stop.target=1 partition=iid stop.max_rounds=1")
    assert torch.load(result.path / "model.pt", weights_only=True)["3.bias"].shape == (4,)


@pytest.mark.parametrize("given", ["", "attack=label_flip evaluation=vehicles"])
def test_lazy_data_teach_the_same_as_one_array(given, run):
    given += f" {OWN_CODE} task=my_dataset.Tones stop.target=1 train.engine=plain"
    eager, lazy = run(given), run(f"{given} task.lazy=true")
    assert results_of(eager.path)[1:3] == results_of(lazy.path)[1:3]
    assert list(lazy.rounds.test_loss) == pytest.approx(list(eager.rounds.test_loss))


class Vast:
    """It tells how much was read."""

    reads = 0

    def __init__(self, train):
        self.train = train

    def __len__(self):
        return 2_000_000

    def __getitem__(self, index):
        Vast.reads += 1
        return torch.full((3,), index / 1e6 + self.train), torch.tensor([index / 1e6])


def test_only_what_is_used_is_read(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "vast", sys.modules[__name__])
    given = "task=vast.Vast task.lazy=true objective=regression train.test_samples=20"
    result = run(f"{given} stop.target=0.01 stop.max_rounds=1")
    assert result.summary["fits"] * 80 < Vast.reads < result.summary["fits"] * 80 + 200


DETECTOR = ["run", "--config", str(ROOT / "examples/detector/run.yaml"), "task.count=600"]


def test_the_detector_learns_and_resumes():
    given = [*DETECTOR, "fleet.samples=60", "scheduler.m=1", "scheduler.n=1"]
    assert main([*given, "stop.max_rounds=3", "out=whole"]) == 0
    losses = aptevs_flwr.load("whole").rounds.test_loss
    assert losses[2] < 0.8 * losses[0]
    assert main([*given, "stop.max_rounds=1", "out=broken"]) == 0
    resume(Path("broken"), ["stop.max_rounds=3"])
    assert results_of(Path("broken")) == results_of(Path("whole"))


@pytest.mark.parametrize("lazy", ["true", "false"])
def test_boxes_without_a_collate_function_are_refused(lazy, capsys):
    assert main([*DETECTOR, "task.collate=null", f"task.lazy={lazy}"]) == 2
    assert "task.collate" in capsys.readouterr().err
