"""Edges as the nodes of a Flower Grid, be it Ray's or a SuperLink's."""

import threading
import time
from collections.abc import Callable
from functools import cache

from flwr.app import Message, MessageType
from flwr.client import Client
from flwr.common import Context, FitIns, FitRes
from flwr.serverapp import Grid

from aptevs_flwr.federation.edge import EdgeClient
from aptevs_flwr.federation.roles import in_process
from aptevs_flwr.federation.vehicle import VehicleClient
from aptevs_flwr.support.errors import RunError
from aptevs_flwr.support.internals import die_on_signals, recorddict_compat
from aptevs_flwr.support.interrupts import check_interrupt


@cache
def _edge() -> EdgeClient:
    """One for each worker process, so that its data and trainer outlive a message."""
    return EdgeClient(in_process(VehicleClient()))


def edge_client(context: Context) -> Client:
    die_on_signals()
    return _edge().to_client()


def wait_for_nodes(grid: Grid, count: int, timeout_s: float) -> list[int]:
    deadline = time.monotonic() + timeout_s
    while len(nodes := sorted(grid.get_node_ids())) < count:
        check_interrupt()
        if time.monotonic() > deadline:
            raise RunError(f"{len(nodes)} of {count} nodes joined within runtime.peer_timeout_s")
        time.sleep(0.05)
    return nodes


def instruction(ins: FitIns, nodes: list[int]) -> Message:
    """Edges are stateless, so with fewer nodes than edges a node serves several."""
    content = recorddict_compat.fitins_to_recorddict(ins, keep_input=True)
    return Message(content, nodes[int(ins.config["edge"]) % len(nodes)], MessageType.TRAIN)


def sender(
    grid: Grid,
    nodes: list[int],
    timeout_s: float,
    pause: Callable[[str], object] = lambda message_id: time.sleep(0.2),
    pushed: Callable[[int], object] = lambda node: None,
) -> Callable[[FitIns], FitRes]:
    """`pause` waits for a reply to be likely; `pushed` hears of each node with a new message."""
    lock = threading.Lock()  # a SuperLink's Grid is not thread-safe

    def send(ins: FitIns) -> FitRes:
        message = instruction(ins, nodes)
        deadline = time.monotonic() + timeout_s
        with lock:
            ids = list(grid.push_messages([message]))
        pushed(message.metadata.dst_node_id)
        while time.monotonic() < deadline:
            pause(ids[0])
            check_interrupt()
            with lock:
                replies = list(grid.pull_messages(ids))
            for reply in replies:
                if reply.has_error():
                    raise RunError(" ".join((reply.error.reason or "").split())[:1000])
                return recorddict_compat.recorddict_to_fitres(reply.content, keep_input=False)
        raise RunError(f"edge {ins.config['edge']!s} exceeded runtime.round_timeout_s")

    return send
