"""The token without which nobody can join our Ray, since whoever joins can run code in it."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from aptevs_flwr.support import internals
from aptevs_flwr.support.errors import InputError

_TOKEN = "RAY_AUTH_TOKEN"
_TOKEN_PATH = "RAY_AUTH_TOKEN_PATH"
_OF_OTHERS = 0o077


def create(path: Path) -> Path:
    """Writes a new token that only the user can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(secrets.token_hex(32))
    return path


def of_cluster() -> Path | None:
    """Where Ray's own tools look for a cluster's token; None if the environment holds it."""
    if os.environ.get(_TOKEN):
        return None
    return Path(os.environ.get(_TOKEN_PATH) or Path.home() / ".ray" / "auth_token")


def check_secret(path: Path) -> None:
    """Makes the file the user's alone, as Ray does not when it writes one."""
    if not path.read_text("utf-8").strip():
        raise InputError(f"{path} is empty, and should hold the cluster's token")
    if path.stat().st_mode & _OF_OTHERS:
        path.chmod(0o600)


@contextmanager
def required(path: Path | None) -> Iterator[None]:
    """Ray, here and in what it starts, shows and demands this file's token or the environment's."""
    try:
        with mock.patch.dict(os.environ, RAY_AUTH_MODE="token"):
            if path:
                os.environ.pop(_TOKEN, None)
                os.environ[_TOKEN_PATH] = str(path)
            internals.reread_ray_environment()
            yield
    finally:
        internals.reread_ray_environment()


def check_admitted(address: str, key: str) -> None:
    if internals.ray_refuses(address):
        raise InputError(
            f"{key}: the cluster at {address} admits only those with its token. Copy"
            f" ~/.ray/auth_token from its head to {of_cluster() or _TOKEN}"
        )
