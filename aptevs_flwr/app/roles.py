"""The commands of a deployment. Each imports only its own part, so an edge never loads torch."""

import os
import socket
import sys
import threading
import time
import uuid
from argparse import Namespace
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from aptevs_flwr.runtimes.processes.credentials import Credentials, generate
from aptevs_flwr.settings.schema import Settings
from aptevs_flwr.support.errors import InputError, RunError
from aptevs_flwr.support.interrupts import deferred_interrupts, end_with

_RETRY_S = 0.3


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"{address!r} is not HOST:PORT")
    return host.strip("[]"), int(port)


def _addresses(names: str) -> list[str]:
    """A compose service's name stands for all its containers."""
    found = []
    for host, port in map(_split, names.split(",")):
        with suppress(socket.gaierror):
            for family, *_, (ip, *_) in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
                found.append(f"[{ip!s}]:{port}" if family == socket.AF_INET6 else f"{ip!s}:{port}")
    return found


def _serve(
    client: Any, servers: str, name: str, credentials: Credentials, patience_s: float
) -> None:
    """Be a client of every server in `servers`, until one says that the run is over."""
    from aptevs_flwr.runtimes.processes.transport import serve_once

    def follow(address: str, link: Future[bool]) -> None:
        try:
            noted = partial(joined.add, address)
            link.set_result(serve_once(client, address, name, credentials, noted))
        except Exception as error:
            link.set_exception(error)

    links = dict[str, Future[bool]]()
    joined = set[str]()
    heard = time.monotonic()
    while time.monotonic() < heard + patience_s:
        if joined:
            heard = time.monotonic()
        for address in [address for address, link in links.items() if link.done()]:
            joined.discard(address)
            if links.pop(address).result():
                return
        for address in set(_addresses(servers)) - set(links):
            links[address] = Future()
            # Daemons, so that links that are still open do not hold up the exit.
            threading.Thread(target=follow, args=(address, links[address]), daemon=True).start()
        time.sleep(_RETRY_S)
    raise RunError(
        f"{servers} did not let us join for {patience_s:g} s; is it up, with our secrets?"
    )


def _settings(args: Namespace) -> Settings:
    from aptevs_flwr.app import runs
    from aptevs_flwr.settings.request import Request

    return runs.settings_to_continue(Request({"runtime": "processes"}) | args.request)


def _check(settings: Settings) -> None:
    from aptevs_flwr.runtimes import launch

    experiment = launch.prepare(settings)
    if settings.out:
        launch.restore(experiment, settings, Path(settings.out))


def preflight(args: Namespace) -> None:
    _check(Settings.model_validate_json(sys.stdin.buffer.read()))


def prepare(args: Namespace) -> None:
    from aptevs_flwr.app import runs

    settings = _settings(args)
    runs.check_inputs_exist(settings)
    _check(settings)
    generate(args.secrets)
    print(settings.edge_count)


def road(args: Namespace) -> None:
    from aptevs_flwr.runtimes.processes.road_http import RoadServer

    server = RoadServer(Credentials(args.secrets))
    (host, port) = _split(args.listen)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"--listen {args.listen}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server.run([listener])


def _beat(path: Path) -> None:
    """Tells whoever supervises the cloud that it is not frozen."""
    with suppress(OSError):
        while True:
            os.utime(path)
            time.sleep(1)


def cloud(args: Namespace) -> None:
    from aptevs_flwr.app import runs
    from aptevs_flwr.app.progress import ConsoleProgress
    from aptevs_flwr.federation.cloud import CloudServer, CloudStrategy
    from aptevs_flwr.federation.experiment import Experiment, Listener
    from aptevs_flwr.results import folder as files
    from aptevs_flwr.runtimes import launch
    from aptevs_flwr.runtimes.processes.links import Edges
    from aptevs_flwr.runtimes.processes.road_http import RemoteRoad
    from aptevs_flwr.runtimes.processes.supervisor import PipedProgress
    from aptevs_flwr.runtimes.processes.transport import listening

    _split(args.listen), _split(args.road)
    settings = _settings(args)
    credentials = Credentials(args.secrets)
    path = runs.folder_to_continue(settings)
    threading.Thread(target=_beat, args=[path], daemon=True).start()
    edges = Edges(credentials, settings.edge_count, settings.runtime)
    progress = PipedProgress(args.pipe) if args.parent else ConsoleProgress()

    def play(experiment: Experiment, listener: Listener) -> None:
        CloudServer(CloudStrategy(experiment, listener, edges.absent), edges.send).play()

    with ExitStack() as stack:
        if not args.parent:  # a supervisor holds the lock across the cloud's restarts
            stack.enter_context(files.exclusive(path))
        stack.enter_context(listening(args.listen, edges))
        with deferred_interrupts():
            experiment = Experiment(settings, partial(RemoteRoad, args.road, credentials))
        edges.start_waiting()
        launch.continue_run(experiment, settings, path, progress, play)
        assert isinstance(experiment.road, RemoteRoad)
        experiment.road.dismiss()
        edges.dismiss()
    progress.show_summary(path)


def edge(args: Namespace) -> None:
    from aptevs_flwr.federation.edge import EdgeClient
    from aptevs_flwr.runtimes.processes.links import Hosts
    from aptevs_flwr.runtimes.processes.transport import listening

    _split(args.listen)
    hosts = Hosts(Credentials(args.secrets))
    name = "" if args.index is None else str(args.index)
    with listening(args.listen, hosts):
        _serve(EdgeClient(hosts.send), args.cloud, name, hosts.credentials, args.patience)
        hosts.dismiss()


def host(args: Namespace) -> None:
    from aptevs_flwr.federation.vehicle import VehicleClient

    credentials = Credentials(args.secrets, serves=False)
    _serve(VehicleClient(), args.edges, uuid.uuid4().hex, credentials, args.patience)


def main(args: Namespace) -> None:
    if args.parent:
        end_with(args.parent)
    {role.__name__: role for role in (preflight, prepare, road, cloud, edge, host)}[args.command](
        args
    )
