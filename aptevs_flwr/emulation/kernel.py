"""Namespaces without names, and links in them. The kernel removes both when their process ends."""

import ctypes
import math
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aptevs_flwr.emulation.script import Rates

_NEW_NETWORK = 0x40000000
_NEW_USER = 0x10000000
_SET_DEATH_SIGNAL = 1
_FRAME_BYTES = 1600
_BURST_S = 0.004  # that the bucket holds, so that a late timer loses nothing
_QUEUE_BYTES = 1 << 20
_SLOWEST_BPS = 800  # a bucket cannot stand still
_TAKES_EFFECT_S = 0.002
_DISCARD_PORT = 9
_LIBC = ctypes.CDLL(None, use_errno=True)


def die_with(parent: int) -> None:
    _LIBC.prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def enter_own_network() -> None:
    """It has no link to any other. A user without the right gets a user namespace too."""
    if not _LIBC.unshare(_NEW_NETWORK):
        return
    user = os.geteuid()
    group = os.getegid()
    if _LIBC.unshare(_NEW_USER | _NEW_NETWORK):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    for name, text in (
        ("setgroups", "deny"),
        ("uid_map", f"0 {user} 1"),
        ("gid_map", f"0 {group} 1"),
    ):
        Path("/proc/self", name).write_text(text)


def configure(*lines: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


def try_shaping() -> None:
    configure("link add one type veth peer name other")
    line = b"qdisc add dev one root tbf rate 8000 burst 1600 limit 1600"
    subprocess.run(["tc", "-batch", "-"], input=line, check=True)


class Shaper:
    """Sets the rate at which this namespace's links send. `tc` ends when its pipe closes."""

    def __init__(self, slowdown: float) -> None:
        self.slowdown = slowdown
        self.lateness_s: list[float] = []  # of each change of rate
        self._tc = subprocess.Popen(["tc", "-batch", "-"], stdin=subprocess.PIPE, bufsize=0)
        self._nudge = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._nudge.setblocking(False)

    def _tell(self, line: str) -> None:
        assert self._tc.stdin
        self._tc.stdin.write(f"{line}\n".encode())

    def _set(self, device: str, rate_bps: float, lasts_s: float) -> None:
        burst = max(_FRAME_BYTES, round(rate_bps * _BURST_S / 8))
        # Each change fills the bucket, which held half a frame. That gift is taken back.
        gift_bps = 8 * (burst - _FRAME_BYTES / 2) / max(lasts_s, 0.02)
        rate = max(round(rate_bps - gift_bps), _SLOWEST_BPS)
        self._tell(
            f"qdisc replace dev {device} root tbf rate {rate} burst {burst} limit {_QUEUE_BYTES}"
        )
        time.sleep(_TAKES_EFFECT_S)

    def _follow(self, device: str, peer: str, rates: Rates, done: threading.Event) -> None:
        began_s = time.monotonic()
        slow = self.slowdown
        for (_, before_bps), (at_s, rate_bps), (end_s, _) in zip(
            rates, rates[1:], [*rates[2:], (math.inf, 0)], strict=False
        ):
            if done.wait(began_s + slow * at_s - time.monotonic()):
                return
            self.lateness_s.append(time.monotonic() - began_s - slow * at_s)
            if rate_bps == before_bps:
                continue
            self._set(device, rate_bps / slow, slow * (end_s - at_s))
            # A queue that sleeps on the old rate is woken only by another packet.
            with suppress(BlockingIOError):
                self._nudge.sendto(b"", (peer, _DISCARD_PORT))

    @contextmanager
    def following(self, device: str, peer: str, rates: Rates) -> Iterator[None]:
        """Afterwards the link is open again, for the other direction's acknowledgements."""
        done = threading.Event()
        thread = threading.Thread(
            target=self._follow, args=(device, peer, rates, done), daemon=True
        )
        self._set(device, rates[0][1] / self.slowdown, math.inf)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        self._tell(f"qdisc del dev {device} root")
