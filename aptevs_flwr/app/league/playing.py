"""Plays one of the league's runs in this process, and keeps only its totals."""

import math
from pathlib import Path
from typing import NamedTuple

from aptevs_flwr.app.jobs import DEFAULTS
from aptevs_flwr.app.league import terms
from aptevs_flwr.federation.experiment import Listener
from aptevs_flwr.federation.rows import FinishedRound
from aptevs_flwr.learning.engines.determinism import fixed_arithmetic
from aptevs_flwr.results import fingerprints
from aptevs_flwr.runtimes import launch, local
from aptevs_flwr.settings.compose import compose
from aptevs_flwr.settings.request import Request
from aptevs_flwr.settings.schema import Settings
from aptevs_flwr.settings.tracks import Track

CUT_OFF = "cut_off"


class Outcome(NamedTuple):
    """A run's totals. Those of its first round tell whether stored results still hold."""

    stop_reason: str
    sound: bool  # whether it may be ranked
    rounds: int
    accuracy: float  # on the test set
    adc: float
    delay_s: float
    energy_j: float
    cost: float
    first_loss: float  # these three are of round 1, which rounding barely moves
    first_delay_s: float
    first_energy_j: float
    data: str


class _Rounds(Listener):
    def __init__(self) -> None:
        self.finished: list[FinishedRound] = []

    def round_finished(self, finished: FinishedRound) -> None:
        self.finished.append(finished)


def settings_on(track: Track, method: Request, config_dir: Path | None = None) -> Settings:
    """Of one run of a method under a track's terms."""
    return compose(DEFAULTS | track.request | method, config_dir)


def played(track: Track, settings: Settings, ceiling: float = math.inf) -> Outcome:
    """It is cut off once its cost passes `ceiling`."""
    experiment = launch.prepare(settings)
    rounds = _Rounds()
    with launch.quiet_flower(), fixed_arithmetic():
        server = local.server(experiment, rounds)
        while not experiment.stop_reason and experiment.ledger.totals["cost"] <= ceiling:
            server.play_round()
    configured_rounds = settings.train.edge_rounds
    keeps_rules = not track.papers_levers or all(
        terms.keeps_to_m_and_n(
            configured_rounds,
            each.row["edges"],
            each.decision["seats"],
            each.decision["edge_rounds"],
        )
        for each in rounds.finished
    )
    ledger = experiment.ledger
    first = rounds.finished[0].row
    inputs = fingerprints.of(settings, experiment.problem.data_digests, None)
    return Outcome(
        stop_reason=experiment.stop_reason or CUT_OFF,
        sound=experiment.stop_reason == "target" and keeps_rules and not ledger.flags,
        rounds=experiment.round,
        accuracy=ledger.columns["accuracy"],
        **{key: ledger.totals[key] for key in ("adc", "delay_s", "energy_j", "cost")},
        first_loss=first["loss"],
        first_delay_s=first["delay_s"],
        first_energy_j=first["energy_j"],
        data=terms.data_mark(inputs["files"]),
    )
