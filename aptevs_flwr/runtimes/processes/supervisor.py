"""runtime=processes: starts every role on loopback, restarts those that are killed, ends all."""

import json
import os
import random
import select
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from aptevs_flwr.results import folder as files
from aptevs_flwr.runtimes.processes.credentials import generate
from aptevs_flwr.runtimes.progress import RunProgress
from aptevs_flwr.settings.request import literal
from aptevs_flwr.settings.schema import Settings
from aptevs_flwr.support import scratch
from aptevs_flwr.support.errors import InputError, RunError
from aptevs_flwr.support.interrupts import check_interrupt, deferred_interrupts

_APTEVS = (sys.executable, "-m", "aptevs_flwr")
_RESTARTS_PER_ROUND = 15
_START_S = 60
_SHORTEST_SILENCE_S = 10
# Below the range from which the system picks, so that no port is taken while its role restarts.
_PORTS = range(20_000, 32_000)


class PipedProgress(RunProgress):
    """The cloud's end of the supervisor's display."""

    def __init__(self, pipe: int) -> None:
        self.pipe = pipe

    def show_round(self, row: dict[str, Any], total_cost: float) -> None:
        os.write(self.pipe, json.dumps([row, total_cost]).encode() + b"\n")

    def show_note(self, text: str) -> None:
        os.write(self.pipe, json.dumps([text]).encode() + b"\n")


def free_addresses(count: int) -> list[str]:
    found: list[str] = []
    for port in random.SystemRandom().sample(_PORTS, len(_PORTS)):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            found.append(f"127.0.0.1:{port}")
        if len(found) == count:
            return found
    raise RunError("no free port on loopback")


def _failure(name: str, status: int, log: str) -> Exception:
    cause = "".join(log.splitlines()[-1:]).removeprefix("aptevs: ") or f"exit status {status}"
    return (InputError if status == 2 else RunError)(f"{name}{cause}")


def check(settings: Settings, path: Path | None) -> None:
    """In a process of its own, so that this one, which then only waits, never loads torch."""
    given = settings.replace({"out": str(path.resolve()) if path else None}).as_json()
    done = subprocess.run(
        [*_APTEVS, "preflight"], input=given, stderr=subprocess.PIPE, encoding="utf-8"
    )
    if done.returncode:
        raise _failure("", done.returncode, done.stderr)


def _commands(settings: Settings, path: Path, pipe: int) -> dict[str, list[str]]:
    road, cloud, *edges = free_addresses(2 + settings.edge_count)
    commands = {
        "road": ["road", "--listen", road],
        "cloud": ["cloud", "--listen", cloud, "--road", road, f"--pipe={pipe}"],
    }
    commands["cloud"].append(f"out={literal(path.resolve())}")
    for index, edge in enumerate(edges):
        commands[f"edge{index}"] = ["edge", "--listen", edge, "--cloud", cloud, f"--index={index}"]
    for index in range(settings.workers):
        commands[f"host{index}"] = ["host", "--edges", ",".join(edges)]
    return commands


class _Deployment:
    def __init__(
        self, settings: Settings, path: Path, scratch: Path, progress: RunProgress
    ) -> None:
        self.folder = files.RunFolder(path)
        self.scratch = scratch
        self.progress = progress
        self.news, self.pipe = os.pipe()
        self.commands = _commands(settings, path, self.pipe)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.restarts = Counter[str]()
        self._unread = b""
        self.silence_s = max(settings.runtime.peer_timeout_s, _SHORTEST_SILENCE_S)

    def start(self, name: str) -> None:
        if name == "cloud":
            self._beat = self._last_beat()
            self._beat_due = time.monotonic() + _START_S
        common = ["--secrets", str(self.scratch), f"--parent={os.getpid()}"]
        # Its own session keeps Ctrl-C from reaching a role before the cloud has stopped.
        with (self.scratch / f"{name}.log").open("wb") as log:
            self.processes[name] = subprocess.Popen(
                [*_APTEVS, *self.commands[name], *common],
                stdin=subprocess.DEVNULL,
                stderr=log,
                pass_fds=[self.pipe] if name == "cloud" else [],
                start_new_session=True,
            )

    def _relay_news(self, wait_s: float) -> None:
        while select.select([self.news], [], [], wait_s)[0]:
            *lines, self._unread = (self._unread + os.read(self.news, 1 << 16)).split(b"\n")
            for news in map(json.loads, lines):
                if len(news) == 1:
                    self.progress.show_note(*news)
                else:
                    self.progress.show_round(*news)
                    self.restarts.clear()
            wait_s = 0

    def _handle_exit(self, name: str, status: int) -> None:
        # Python reports Ctrl-C as status 1 while it is still starting.
        log = (self.scratch / f"{name}.log").read_text("utf-8", "replace")
        if status == 130 or (status > 0 and "KeyboardInterrupt" in log):
            status = -signal.SIGINT
        if status > 0:
            raise _failure(f"{name}: ", status, log)
        self.restarts[name] += 1
        if self.restarts[name] > _RESTARTS_PER_ROUND:
            raise RunError(f"{name} keeps being killed (signal {-status}); is memory short?")
        note = f"{name} was killed by signal {-status}; restarting it"
        self.folder.note(note)
        self.progress.show_note(note)
        self.start(name)

    def _last_beat(self) -> int:
        return self.folder.path.stat().st_mtime_ns

    def _end_frozen_cloud(self) -> None:
        """A living cloud touches its folder every second."""
        now = time.monotonic()
        beat = self._last_beat()
        if beat != self._beat:
            self._beat = beat
            self._beat_due = now + self.silence_s
        elif now > self._beat_due:
            self.processes["cloud"].kill()

    def watch(self) -> None:
        while not (self.folder.path / files.SUMMARY).exists():
            check_interrupt()
            self._relay_news(0.1)
            self._end_frozen_cloud()
            for name, process in self.processes.items():
                if status := process.poll():
                    self._handle_exit(name, status)
        self._relay_news(0)

    def end(self) -> None:
        cloud = self.processes.get("cloud")
        if cloud and not (self.folder.path / files.SUMMARY).exists():
            cloud.terminate()
            with suppress(subprocess.TimeoutExpired):
                cloud.wait(10)
        for process in self.processes.values():
            process.kill()
            process.wait()
        os.close(self.news)
        os.close(self.pipe)


def continue_run(settings: Settings, path: Path, progress: RunProgress) -> None:
    """The caller holds the folder's lock."""
    files.RunFolder(path).write_settings(settings)
    (path / files.SUMMARY).unlink(missing_ok=True)
    with deferred_interrupts(), scratch.folder() as secrets:
        generate(secrets)
        deployment = _Deployment(settings, path, secrets, progress)
        try:
            with progress.showing(settings, path):
                for name in deployment.commands:
                    deployment.start(name)
                deployment.watch()
        finally:
            deployment.end()
