"""Both ends of a vehicle's gRPC connection. Messages are bytes without meaning."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc

from aptevs_flwr.runtimes.processes.credentials import SERVER_NAME

_CHUNK = bytes(1 << 18)
_FIRST_PORT = 9000
_CONNECT_S = 30


def _chunks(size: int) -> Iterator[bytes]:
    for start in range(0, size, len(_CHUNK)):
        yield _CHUNK[: size - start]


def serve(edge: int, certificate: bytes, key: bytes, threads: int) -> grpc.Server:
    """On every address of this namespace, which has only the vehicles' links."""
    methods = {
        "Download": grpc.unary_stream_rpc_method_handler(lambda size, _: _chunks(int(size))),
        "Upload": grpc.stream_unary_rpc_method_handler(lambda got, _: b"%d" % sum(map(len, got))),
    }
    server = grpc.server(
        ThreadPoolExecutor(threads), [grpc.method_handlers_generic_handler("Edge", methods)]
    )
    server.add_secure_port(
        f"0.0.0.0:{_FIRST_PORT + edge}", grpc.ssl_server_credentials([(key, certificate)])
    )
    server.start()
    return server


class Connection:
    """Each transfer returns the bytes that its receiver counted."""

    def __init__(self, host: str, edge: int, certificate: bytes) -> None:
        options = [("grpc.ssl_target_name_override", SERVER_NAME), ("grpc.enable_http_proxy", 0)]
        trust = grpc.ssl_channel_credentials(certificate)
        self._channel = grpc.secure_channel(f"ipv4:{host}:{_FIRST_PORT + edge}", trust, options)
        grpc.channel_ready_future(self._channel).result(_CONNECT_S)

    def download(self, size: int) -> int:
        """Asks the edge for so many bytes."""
        return sum(map(len, self._channel.unary_stream("/Edge/Download")(b"%d" % size)))

    def upload(self, size: int) -> int:
        """Sends the edge so many bytes."""
        return int(self._channel.stream_unary("/Edge/Upload")(_chunks(size)))
