"""Runs that diverge, and models in types that NumPy lacks."""

import math
import signal

import pytest
import torch
from support import OWN_CODE, resume
from torch import nn

import aptevs_flwr
from aptevs_flwr import RunError
from aptevs_flwr.learning.data import base
from aptevs_flwr.learning.engines import plain
from aptevs_flwr.support.interrupts import deferred_interrupts

FIXED = f"{OWN_CODE} scheduler=fixed scheduler.m=2 scheduler.n=3"
HARM = "attack.share=0.8 train.lr=0.1 stop.max_rounds=40"


@pytest.mark.parametrize(
    "given",
    [
        f"{FIXED} attack=sign_flip attack.scale=100",
        "scheduler=aptevs attack=sign_flip attack.scale=1e6 compression=topk correction=scaffold",
        "scheduler=planner attack=sign_flip attack.scale=1e4 timing=buffered model.private=[3.*]",
        f"{FIXED} attack=sign_flip attack.scale=1e4 objective=regression"
        " model=narrow_models.one_output",
    ],
)
def test_an_attack_that_wins_leaves_a_finished_run(given, run):
    result = run(f"{HARM} {given}")
    assert result.summary["stop_reason"] == "diverged" and result.summary["accuracy"] < 0.3
    assert math.isfinite(result.summary["cost"])
    assert "training diverged" in aptevs_flwr.report(result).read_text()
    resume(result.path, ["stop.max_rounds=99"])
    assert len(aptevs_flwr.load(result.path).rounds) == len(result.rounds)


def test_divergence_at_once_and_without_a_foe_is_a_mistake(run):
    with pytest.raises(RunError, match="diverged.*train.lr"):
        run(f"{FIXED} train.lr=1e15")


@pytest.mark.parametrize("name", ["bfloat16", "int8", "float8_e4m3fn", "float16"])
@pytest.mark.parametrize("held", ["parameter", "buffer"])
def test_narrow_weights_train_and_come_back_in_their_type(name, held, run):
    from narrow_models import Backbone

    given = f"model=narrow_models.Backbone model.kind={name} model.held={held}"
    result = run(f"{FIXED} {given} train.lr=0.1 partition=iid")
    stored = torch.load(result.path / "model.pt", weights_only=True)
    first = Backbone((1, 8, 8), 10, name, held).base
    assert stored["base"].dtype == first.dtype and torch.equal(
        stored["base"].float(), first.float()
    )
    assert result.summary["accuracy"] > 0.5
    sent_bits = 8 * first.nbytes * (held == "buffer")
    assert result.summary["model_bits"] == 32 * 33 * 10 + sent_bits


def test_a_module_for_the_gpu_shares_no_array_that_moving_it_would_take_along(settings_of):
    module = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 2))
    places = {}
    for device in ("cpu", "cuda"):
        form = plain.fastest_form(module, base.on_zeros((2,)), settings_of(f"device={device}"))
        places[device] = form[0].weight.data_ptr() == module[0].weight.data_ptr()
    assert places == {"cpu": True, "cuda": False}


def test_a_ctrl_c_after_the_last_round_is_not_lost():
    with pytest.raises(KeyboardInterrupt), deferred_interrupts():
        signal.raise_signal(signal.SIGINT)
