"""Every use of Flower's and Ray's internals, which is why their versions are pinned.

Ray's parts are imported where they are used, since an edge's process does without Ray. Flower's
deprecated gRPC transport is left to `runtimes/processes/transport.py`, which alone needs it.
"""

import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from queue import Empty, Queue
from types import SimpleNamespace
from typing import Any
from unittest import mock

import grpc
from flwr.app import RecordDict
from flwr.common import serde
from flwr.compat.common import recorddict_compat
from flwr.proto.recorddict_pb2 import RecordDict as StoredRecords
from flwr.supercore import telemetry
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["recorddict_compat", "serde"]

_WAKE_S = 0.1
_RETRIES = 25
_NO_PORT = -1  # how Ray's agents say that they do not listen
_OWN_CLUSTER = {
    # A small model is quicker inside its message than through the object store.
    "max_direct_call_object_size": 10**6,
    "enable_metrics_collection": False,
    "preload_python_modules": [
        "aptevs_flwr.runtimes.grid",
        "aptevs_flwr.federation.builtin.learner",
    ],
    # The raylet is ready before its own store, and would sleep a second before it tries again.
    "raylet_client_connect_timeout_milliseconds": 20,
    "raylet_client_num_connect_attempts": 500,
}


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def switch_off_calls() -> None:
    """Both libraries read a switch when imported, which users' code may have done before ours."""
    telemetry.FLWR_TELEMETRY_ENABLED = "0"
    if constants := sys.modules.get("ray._private.ray_constants"):
        vars(constants).update(ENABLE_RAY_CLUSTER=False, RAY_DISABLE_FAILURE_SIGNAL_HANDLER=True)


switch_off_calls()


def die_on_signals() -> None:
    """Ray turns a worker's SIGTERM into SystemExit, which would pass for a plug-in's failure."""
    ray = sys.modules.get("ray")
    in_worker = ray and ray._private.worker.global_worker.mode == ray.WORKER_MODE
    if in_worker and threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)


def allow_messages() -> None:
    """A Message names the task that makes it, and outside Flower's engines there is none."""
    for name in ("run_id", "node_id", "task_id"):
        if getattr(TaskIdentity, f"_{name}") is None:
            setattr(TaskIdentity, name, 0)


def wraps_client_fn(app: Any) -> bool:
    return app._call is not None


def mods_of(app: Any) -> list[Any]:
    return app._mods


def has_main(server_app: Any) -> bool:
    return server_app._main is not None


def components_of(server_app: Any, context: Any) -> tuple[Any, Any]:
    """The Server and the Strategy of a ServerApp in the older style. Either may be None."""
    if not server_app._server_fn:
        return server_app._server, server_app._strategy
    components = server_app._server_fn(context)
    return components.server, components.strategy


def handlers_of(app: Any) -> list[str]:
    return [name.removesuffix(".default") for name in app._registered_funcs]


def handles(app: Any, kind: str) -> bool:
    return kind in handlers_of(app)


def records_as_bytes(records: RecordDict) -> bytes | None:
    return serde.recorddict_to_proto(records).SerializeToString() or None


def records_from(data: bytes | None) -> RecordDict:
    return serde.recorddict_from_proto(StoredRecords.FromString(data or b""))


@contextmanager
def _without_probes() -> Iterator[None]:
    """With no dashboard, Ray's API server only gathers usage facts, from cloud metadata too."""
    from ray._private.node import Node

    switch_off_calls()
    with mock.patch.object(Node, "start_api_server", _nothing):
        yield


@contextmanager
def _without_services() -> Iterator[None]:
    """A cluster for one run needs no autoscaler, log forwarding, metrics or environments.

    Each would be a Python process that imports Ray, and the raylet would wait for two of them.
    """
    from ray._private import services, utils, worker
    from ray._private.node import Node

    _raylet = import_module("ray._raylet")
    start_process = services.start_ray_process
    start_raylet = Node.start_raylet

    def without_agents(command: list[str], *args: Any, **kwargs: Any) -> Any:
        # The raylet lives as long as its agents do, and `cat` until the raylet's pipe closes.
        # The shell takes the options that the raylet adds.
        command = [
            re.sub(r"^(--\w+_agent_command=).*", r"\1sh -c cat agent", part) for part in command
        ]
        return start_process(command, *args, **kwargs)

    def without_ports(node: Any, *args: Any, **kwargs: Any) -> None:
        for agent in (
            "METRICS_AGENT",
            "METRICS_EXPORT",
            "DASHBOARD_AGENT_LISTEN",
            "RUNTIME_ENV_AGENT",
        ):
            name = getattr(_raylet, f"{agent}_PORT_NAME")
            _raylet.persist_port(node.get_session_dir_path(), node.node_id, name, _NO_PORT)
        start_raylet(node, *args, **kwargs)

    with (
        mock.patch.multiple(
            Node, start_monitor=_nothing, start_log_monitor=_nothing, start_raylet=without_ports
        ),
        mock.patch.object(services, "start_ray_process", without_agents),
        mock.patch.object(worker, "_maybe_modify_runtime_env", _nothing),
        mock.patch.object(utils, "get_dashboard_dependency_error", _nothing),
    ):
        yield


def reread_ray_environment() -> None:
    """Ray reads its mode of authentication, and its token, only once."""
    raylet = import_module("ray._raylet")
    raylet.Config.initialize("")
    raylet.AuthenticationTokenLoader.instance().reset_cache()


def ray_refuses(address: str) -> bool:
    """Whether the head wants another token than this process has. Ray itself would retry."""
    from ray._private.grpc_utils import init_grpc_channel
    from ray.core.generated import gcs_service_pb2, gcs_service_pb2_grpc

    with init_grpc_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        head = gcs_service_pb2_grpc.NodeInfoGcsServiceStub(channel)
        try:
            head.GetClusterId(vars(gcs_service_pb2)["GetClusterIdRequest"](), timeout=10)
        except grpc.RpcError as error:
            return error.code() == grpc.StatusCode.UNAUTHENTICATED
    return False


def start_ray(own_address: str | None, temp_dir: str | None, **options: Any) -> None:
    """`ray.init`, to join a cluster from `own_address` or to start one; SIGTERM stays ours."""
    import ray
    from ray._private import utils

    if own_address:
        options["_node_ip_address"] = own_address
    else:
        options |= {"_temp_dir": temp_dir, "_system_config": dict(_OWN_CLUSTER)}
    handler = signal.getsignal(signal.SIGTERM)
    with (
        _without_probes(),
        nullcontext() if own_address else _without_services(),
        mock.patch.object(utils, "set_sigterm_handler", _nothing),
    ):
        ray.init(**options)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def stop_ray() -> None:
    """Ray would give each of its processes a second to save state that nobody reads."""
    import ray
    from ray._private.node import Node

    kill = Node.kill_all_processes
    with mock.patch.object(
        Node, "kill_all_processes", lambda node, **_: kill(node, False, wait=True)
    ):
        ray.shutdown()


def serve_ray_node(options: list[str]) -> None:
    """`ray start`, without the client's port and the agents, which would be further doors."""
    from ray.scripts import scripts

    # The switch that keeps Ray from a public resolver also forbids it to join.
    allowing = SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
    with (
        _without_probes(),
        _without_services(),
        mock.patch.object(scripts, "ray_constants", allowing),
        mock.patch.object(scripts, "get_ray_client_dependency_error", lambda: "not wanted"),
    ):
        scripts.start(options)


class Courier:
    """Moves messages through the engine when they come.

    Its own loops poll every 0.1 s in each direction, which is as long as a light round trains.
    """

    def __init__(self) -> None:
        self.nodes: Queue[int] = Queue()
        self._answered: set[str] = set()
        self._news = threading.Condition()

    def hand_out(self, state: Any, queue: Queue, nodes: Any, stop: threading.Event) -> None:
        """In place of the engine's loop that takes messages to its workers."""
        while not stop.is_set():
            with suppress(Empty):
                node = self.nodes.get(timeout=_WAKE_S)
                for message in state.get_message_ins(node_id=node, limit=1):
                    queue.put(message)

    def take_in(self, state: Any, queue: Queue, stop: threading.Event) -> None:
        """In place of its loop that stores their replies."""
        while not stop.is_set():
            with suppress(Empty):
                reply = queue.get(timeout=_WAKE_S)
                state.store_message_res(reply)
                with self._news:
                    self._answered.add(reply.metadata.reply_to_message_id)
                    self._news.notify_all()

    def pause(self, message_id: str) -> None:
        """Until this message is answered, but for at most half a second."""
        with self._news:
            self._news.wait_for(lambda: message_id in self._answered, 5 * _WAKE_S)
            self._answered.discard(message_id)


class _Wakeful(Queue):
    """The engine's threads look at their stop flag only between two waits of a second."""

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        return super().get(block, _WAKE_S)


class ClientAppActor:
    """In place of Flower's, for which each worker would import the whole server side."""

    def run(self, load: Callable[[], Any], message: Any, node: str, context: Any) -> tuple:
        """Has the ClientApp answer one message."""
        return node, load()(message=message, context=context), context


@contextmanager
def simulation_engine(courier: Courier, workers: int) -> Iterator[Callable[[], None]]:
    """Adjusts Flower's engine. Yields a call that ends busy workers at once."""
    import ray
    from flwr.server.superlink.fleet.vce import vce_api
    from flwr.server.superlink.fleet.vce.backend import raybackend
    from flwr.simulation.ray_transport import ray_actor

    actors: list[Any] = []

    def add_actors(pool: Any, capacity: int) -> None:
        # Edges keep no state, so Ray may start a killed worker again and repeat its work.
        pool.client_resources.update(max_restarts=-1, max_task_retries=_RETRIES)
        # Flower would take every core of a shared cluster.
        actors.extend(pool.create_actor_fn() for _ in range(min(capacity, workers)))
        pool.pool = list(actors)
        pool.num_actors = len(actors)

    def end_actors() -> None:
        for actor in actors:
            ray.kill(actor)

    with (
        mock.patch.object(vce_api, "add_messages_to_queue", courier.hand_out),
        mock.patch.object(vce_api, "Queue", _Wakeful),
        mock.patch.object(raybackend, "ClientAppActor", ray.remote(ClientAppActor)),
        mock.patch.object(vce_api, "put_message_into_state", courier.take_in),
        mock.patch.object(ray_actor.BasicActorPool, "add_actors_to_pool", add_actors),
        # Ray belongs to whoever started it, and Flower would shut it down.
        mock.patch.object(raybackend.RayBackend, "terminate", lambda backend: end_actors()),
    ):
        yield end_actors
