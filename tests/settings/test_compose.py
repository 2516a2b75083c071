"""A job is one value, however its words were spelled."""

import random
from pathlib import Path

import hydra
import pytest
from omegaconf import OmegaConf
from support import MOTORWAY

from aptevs_flwr import InputError
from aptevs_flwr.settings.base import flatten
from aptevs_flwr.settings.choices import GROUPS
from aptevs_flwr.settings.compose import compose
from aptevs_flwr.settings.hydra import CONF
from aptevs_flwr.settings.request import Request

PLAIN = {
    group: [
        path.stem for path in sorted(CONF.glob(f"{group}/*.yaml")) if "???" not in path.read_text()
    ]
    for group in ("scheduler", "scenario", "selection", "timing", "channel", "size", "prices")
}


def by_hydra(words):
    with hydra.initialize_config_dir(str(CONF), version_base=None):
        return flatten(OmegaConf.to_container(hydra.compose("config", words), resolve=True))


@pytest.mark.parametrize("seed", range(8))
def test_choices_combine_as_in_hydra(seed):
    rng = random.Random(seed)
    words = [f"{group}={rng.choice(PLAIN[group])}" for group in rng.sample(sorted(PLAIN), 4)]
    words += ["traffic.speed_std=${traffic.arrival_rate}", "train.lr=1e-3"]
    implied = {k.split("implies.")[1]: v for k, v in by_hydra(words).items() if "implies." in k}
    named = Request.parse(words)
    further = Request(implied).where(lambda key: key in GROUPS and key not in named)
    expected = by_hydra([*words, *further.words()])
    found = flatten(compose(words).as_dict())
    shared = [key for key in expected if key in found and key not in ("code_dirs", *implied)]
    assert len(shared) > 80
    assert {key: found[key] for key in shared} == {key: expected[key] for key in shared}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("task=trajectory", "task.name=trajectory"),
        ("scheduler=fedbuff", "scheduler.name=fedbuff"),
        ("partition=iid", "partition.kind=iid"),
        ("selection=auto allocation=auto", ""),
        ("train.lr=1 train.lr=0.5", "train.lr=5e-1"),
    ],
)
def test_two_spellings_of_a_job_give_equal_settings(one, other):
    road = f"traffic=trace traffic.file={MOTORWAY}"
    assert compose(Request.parse(f"{road} {one}")) == compose(Request.parse(f"{road} {other}"))


@pytest.mark.parametrize(
    "value",
    ["a b", "1", "1e5", "true", "null", "it's", "ü=(x)", [1, [2.5, "a,b"]], {"a": None}, 1e-9],
)
def test_a_request_reads_its_own_words_back(value):
    request = Request({"scheduler.thing": value}, added=["scheduler.thing"])
    again = Request.parse(request.words())
    assert again == request and again.added == request.added


def test_settings_cannot_be_changed_but_replaced():
    settings = compose([])
    with pytest.raises(ValueError, match="frozen"):
        settings.train.lr = 1
    assert settings.replace({"train.lr": 0.5}) == compose(["train.lr=0.5"]) != settings


@pytest.mark.parametrize(
    ("words", "advice"),
    [("selection.explicit=true", "selection=NAME"), ("~stop.target", "set it to null")],
)
def test_a_spelling_that_is_gone_names_its_successor(words, advice):
    with pytest.raises(InputError, match=advice):
        compose(Request.parse(words))


def test_a_path_refers_to_a_setting_only_where_it_names_one():
    assert Path(compose(["seed=3", "out=runs/${seed}"]).out).name == "3"
    assert Path(compose(Request({"out": Path("a${b}")})).out).name == "a${b}"
