"""Flower's gRPC protocol, with what its launchers lack: a secret, and a check for frozen peers."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any

import grpc
from flwr.client import NumPyClient
from flwr.common import GRPC_MAX_MESSAGE_LENGTH, ReconnectIns
from flwr.server.client_proxy import ClientProxy

from aptevs_flwr.runtimes.processes.credentials import HEADER, SERVER_NAME, Credentials
from aptevs_flwr.support.errors import InputError
from aptevs_flwr.support.internals import serde
from aptevs_flwr.support.interrupts import check_interrupt, interrupted

try:
    from flwr.proto import transport_pb2_grpc
    from flwr.proto.transport_pb2 import ClientMessage
    from flwr.server.superlink.fleet.grpc_bidi.flower_service_servicer import FlowerServiceServicer
    from flwr.server.superlink.fleet.grpc_bidi.grpc_bridge import GrpcBridgeClosed
except ImportError as error:
    raise InputError(
        f"runtime=processes needs Flower's gRPC transport ({error}); set runtime=ray or local"
    ) from None

_NAME = "aptevs-name"
_MAX_PEERS = 1100
_OPTIONS = [
    ("grpc.max_send_message_length", GRPC_MAX_MESSAGE_LENGTH),
    ("grpc.max_receive_message_length", GRPC_MAX_MESSAGE_LENGTH),
    # gRPC answers pings outside Python, so a busy peer answers and a frozen one does not.
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 8000),
    ("grpc.http2.ping_timeout_ms", 8000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.so_reuseport", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.ssl_target_name_override", SERVER_NAME),
]

# Given the name that a peer asks for and the names in use, the one that it gets, if any.
Naming = Callable[[str, set[str]], str | None]


class Peers(transport_pb2_grpc.FlowerServiceServicer):
    """The clients that have shown the secret, by name."""

    def __init__(self, credentials: Credentials, naming: Naming) -> None:
        self.credentials = credentials
        self.naming = naming
        self.proxies: dict[str, ClientProxy] = {}
        self.left_at: dict[str, float] = {}
        self.changed = threading.Condition()

    def refusal(self, wanted: str) -> str | None:
        """Why a peer can never have the name that it asks for."""
        return None

    def Join(self, requests: Any, context: Any) -> Any:
        metadata = dict(context.invocation_metadata())
        if not self.credentials.admit(metadata.get(HEADER)):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong secret")
        if refusal := self.refusal(metadata.get(_NAME, "")):
            context.abort(grpc.StatusCode.OUT_OF_RANGE, refusal)

        def register(proxy: ClientProxy) -> bool:
            with self.changed:
                name = self.naming(metadata.get(_NAME, ""), set(self.proxies))
                if name is not None:
                    self.proxies[name] = proxy
                    self.changed.notify_all()
            if name is not None:
                context.send_initial_metadata(((_NAME, name),))
            return name is not None

        def join() -> Iterator[Any]:
            manager: Any = SimpleNamespace(register=register, unregister=self.drop)
            with suppress(GrpcBridgeClosed, grpc.RpcError):
                yield from FlowerServiceServicer(manager).Join(requests, context)

        return join()

    def drop(self, proxy: ClientProxy) -> None:
        """Forgets a client, and notes when it left."""
        with self.changed:
            for name in [name for name, known in self.proxies.items() if known is proxy]:
                del self.proxies[name]
                self.left_at[name] = time.monotonic()

    def wait(
        self, pick: Callable[[dict[str, ClientProxy]], ClientProxy | None], deadline: float
    ) -> ClientProxy | None:
        """Until `pick` finds a client, or `time.monotonic()` reaches the deadline."""
        with self.changed:
            while not (proxy := pick(self.proxies)) and time.monotonic() < deadline:
                check_interrupt()
                self.changed.wait(0.2)
            return proxy

    def dismiss(self) -> None:
        """Tell every client that the run is over."""
        for proxy in list(self.proxies.values()):
            with suppress(GrpcBridgeClosed, ValueError):
                proxy.reconnect(ReconnectIns(None), 2, None)


@contextmanager
def listening(address: str, peers: Peers) -> Iterator[None]:
    server = grpc.server(ThreadPoolExecutor(_MAX_PEERS), options=_OPTIONS)
    transport_pb2_grpc.add_FlowerServiceServicer_to_server(peers, server)
    identity = [(peers.credentials.key, peers.credentials.certificate)]
    try:
        server.add_secure_port(address, grpc.ssl_server_credentials(identity))
    except RuntimeError:
        raise InputError(f"--listen {address}: in use, or not this machine's HOST:PORT") from None
    server.start()

    def stop_when_interrupted() -> None:
        while server.wait_for_termination(0.2):
            if interrupted.is_set():
                server.stop(0)

    threading.Thread(target=stop_when_interrupted, daemon=True).start()
    try:
        yield
    finally:
        server.stop(0).wait()


def serve_once(
    client: NumPyClient,
    address: str,
    name: str,
    credentials: Credentials,
    joined: Callable[[], None],
) -> bool:
    """Answer a server until the link breaks (False) or the run is over (True)."""
    replies: SimpleQueue[ClientMessage | None] = SimpleQueue()
    trust = grpc.ssl_channel_credentials(credentials.certificate)
    with grpc.secure_channel(address, trust, _OPTIONS) as channel:
        metadata = ((HEADER, credentials.secret), (_NAME, name))
        stream = transport_pb2_grpc.FlowerServiceStub(channel).Join(
            iter(replies.get, None), metadata=metadata
        )
        over = False
        try:
            if stream.initial_metadata():
                joined()
            for message in stream:
                if over := message.HasField("reconnect_ins"):
                    break
                result = client.to_client().fit(serde.fit_ins_from_proto(message.fit_ins))
                replies.put(ClientMessage(fit_res=serde.fit_res_to_proto(result)))
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                raise InputError(
                    f"{address} refused the secret; is it this deployment's?"
                ) from None
            if error.code() == grpc.StatusCode.OUT_OF_RANGE:
                raise InputError(error.details()) from None
        finally:
            replies.put(None)
    return over
