"""python benchmarks/scaling.py: time per fit as the job grows, and where a round's time goes."""

import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import psutil

from aptevs_flwr.app import runs
from aptevs_flwr.federation.vehicle import VehicleClient
from aptevs_flwr.learning.engines.gram import GramTrainer
from aptevs_flwr.learning.evaluation.evaluator import Evaluator
from aptevs_flwr.results.recorder import Recorder
from aptevs_flwr.runtimes.progress import RunProgress
from aptevs_flwr.scheduling.dispatch import Dispatcher
from aptevs_flwr.settings.compose import compose
from aptevs_flwr.timeline.clock import Timeline

PARTS = {
    "SGD": [(GramTrainer, "fit")],
    "shards and shuffling": [(VehicleClient, "fit")],
    "evaluation": [(Evaluator, "__call__")],
    "road": [(Timeline, "plan"), (Dispatcher, "observe")],
    "files": [(Recorder, "record_round")],
    "scheduler": [(Dispatcher, "decide"), (Dispatcher, "learn")],
}
FIXED = "scheduler=fixed scheduler.m=8 scheduler.n=4"


class Scores(RunProgress):
    """The clocks, the fits so far and the memory after each round."""

    def __init__(self):
        self.spent, self.rounds = Counter(), []

    def show_round(self, row, total_cost):
        self.spent["fits"] += row["fits"]
        now = {"wall": time.perf_counter(), "cpu": time.process_time(), "round": row["round"]}
        self.rounds.append({**self.spent, **now, "memory": psutil.Process().memory_info().rss})

    def timed(self, part, function):
        def call(*args):
            started = time.perf_counter()
            result = function(*args)
            self.spent[part] += time.perf_counter() - started
            return result

        return call

    def between(self, first=1, last=0):
        start, end = self.rounds[first - 1], self.rounds[last - 1]
        return {key: end[key] - start[key] for key in end}


def play(settings, rounds):
    marks = Scores()
    with ExitStack() as stack:
        for part, places in PARTS.items():
            for owner, name in places:
                stack.enter_context(
                    mock.patch.object(owner, name, marks.timed(part, getattr(owner, name)))
                )
        out = stack.enter_context(tempfile.TemporaryDirectory())
        given = f"runtime=local runtime.workers=1 stop.max_rounds={rounds} {settings}".split()
        runs.start(compose(["stop.patience=1000", *given, f"out={out}"]), marks)
    return marks


def main():
    long = play(FIXED, 200)
    base = long.between(1, 20)
    grown = {
        "8×4, rounds 2 to 20": base,
        "rounds 181 to 200": long.between(180),
        "80 edges, 80×4": play(f"{FIXED} road.edges=80 scheduler.m=80", 4).between(),
        "ten times the traffic": play(f"{FIXED} traffic.arrival_rate=10", 20).between(),
    }
    for name, span in grown.items():
        each_s = span["wall"] / span["fits"]
        print(
            f"{name:24}{1000 * each_s:6.2f} ms a fit {each_s * base['fits'] / base['wall']:5.2f}×"
        )
    held = (f"{long.rounds[n - 1]['memory'] / 1e6:.0f} MB after {n}" for n in (20, 100, 200))
    print("memory:", ", ".join(held), "rounds")
    whole = long.between()
    shares = {part: whole[part] / whole["wall"] for part in PARTS}
    shares["shards and shuffling"] -= shares["SGD"]  # which runs inside a vehicle's fit
    shares["the rest"] = 1 - sum(shares.values())
    print("a round:", ", ".join(f"{part} {share:.1%}" for part, share in shares.items()))
    for scheduler in ("aptevs", "planner", "planner_full", "planner_joint"):
        span = play(f"scheduler={scheduler}", 25).between()
        each_ms, share = 1000 * span["scheduler"] / span["round"], span["scheduler"] / span["wall"]
        road = span["road"] / span["wall"]
        print(
            f"{scheduler:14}{each_ms:5.1f} ms a decision, {share:.1%}; road and policies {road:.1%}"
        )
    span = play(f"{FIXED} scheduler.m=1 scheduler.n=8 runtime.workers=null", 20).between()
    print(f"1×8 on all cores keeps {span['cpu'] / span['wall']:.2f} busy")


if __name__ == "__main__":
    main()
