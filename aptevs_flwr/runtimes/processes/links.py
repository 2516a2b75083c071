"""How the cloud reaches its edges, and an edge its hosts, while any of them may die."""

import time
from contextlib import suppress

from flwr.common import FitIns, FitRes
from flwr.server.client_proxy import ClientProxy

from aptevs_flwr.federation.messages import job_from
from aptevs_flwr.federation.roles import PeerAbsent
from aptevs_flwr.runtimes.processes.credentials import Credentials
from aptevs_flwr.runtimes.processes.transport import GrpcBridgeClosed, Peers
from aptevs_flwr.settings.schema import Runtime
from aptevs_flwr.support.errors import RunError
from aptevs_flwr.support.interrupts import check_interrupt

_ATTEMPTS = 25


def _attempt(peers: Peers, proxy: ClientProxy, ins: FitIns, deadline: float) -> FitRes | None:
    """Peers keep no state, so work that was cut off is simply sent again."""
    with suppress(GrpcBridgeClosed):
        return proxy.fit(ins, max(deadline - time.monotonic(), 0.01), None)
    peers.drop(proxy)
    check_interrupt()
    if time.monotonic() >= deadline:
        raise RunError("a round exceeded runtime.round_timeout_s")
    return None


class Edges(Peers):
    """The edge processes that have joined the cloud, each in one edge's place."""

    def __init__(self, credentials: Credentials, count: int, runtime: Runtime) -> None:
        super().__init__(credentials, self._free_place)
        self.runtime = runtime
        self.left_at = dict.fromkeys(map(str, range(count)), 0.0)

    def start_waiting(self) -> None:
        """The time-out of an edge that has never joined runs from now."""
        with self.changed:
            self.left_at = dict.fromkeys(self.left_at, time.monotonic())

    def refusal(self, wanted: str) -> str | None:
        if wanted and wanted not in self.left_at:
            return f"--index {wanted}: this run's edges are numbered 0 to {len(self.left_at) - 1}"
        return None

    def _free_place(self, wanted: str, taken: set[str]) -> str | None:
        free = (name for name in self.left_at if name not in taken and wanted in ("", name))
        return next(free, None)

    def absent(self) -> set[int]:
        """Those that have stayed away for longer than `runtime.peer_timeout_s`."""
        with self.changed:
            overdue = time.monotonic() - self.runtime.peer_timeout_s
            away = self.left_at.keys() - self.proxies.keys()
            return {int(name) for name in away if self.left_at[name] < overdue}

    def send(self, ins: FitIns) -> FitRes:
        """To the edge that it names, and again if that dies. Raises PeerAbsent if it stays away."""
        name = str(ins.config["edge"])
        deadline = time.monotonic() + self.runtime.round_timeout_s
        for _ in range(_ATTEMPTS):
            patience = self.left_at[name] + self.runtime.peer_timeout_s
            if not (proxy := self.wait(lambda proxies: proxies.get(name), patience)):
                raise PeerAbsent(name)
            if result := _attempt(self, proxy, ins, deadline):
                return result
        raise RunError(f"edge {name} broke off {_ATTEMPTS} times in one round")


class Hosts(Peers):
    """The host processes that have joined an edge. Any of them can be any vehicle."""

    def __init__(self, credentials: Credentials) -> None:
        super().__init__(credentials, lambda wanted, taken: None if wanted in taken else wanted)

    def send(self, ins: FitIns) -> FitRes:
        """To one host, and again if that dies."""
        runtime = job_from(str(ins.config["job"])).settings.runtime
        deadline = time.monotonic() + runtime.round_timeout_s

        def pick(proxies: dict[str, ClientProxy]) -> ClientProxy | None:
            # Edges spread over the hosts, and each stays with one, which keeps its shards warm.
            names = sorted(proxies)
            return proxies[names[int(ins.config["edge"]) % len(names)]] if names else None

        for _ in range(_ATTEMPTS):
            if not (proxy := self.wait(pick, time.monotonic() + runtime.peer_timeout_s)):
                raise RunError("no vehicle host joined an edge within runtime.peer_timeout_s")
            if result := _attempt(self, proxy, ins, deadline):
                return result
        raise RunError(f"vehicle hosts broke off {_ATTEMPTS} times in one edge round")
