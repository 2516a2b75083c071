"""Stopping a run: by a signal, by a time limit, or because its parent has died."""

import ctypes
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from aptevs_flwr.support.errors import RunError

_GRACE_S = 5
_ROUND_CODE = ("aptevs_flwr.federation", "aptevs_flwr.learning")

interrupted = threading.Event()
owns_process = threading.Event()  # set by the command, which unlike a library call may exit


def check_interrupt() -> None:
    if interrupted.is_set():
        raise RunError("interrupted")


def exit_now(status: int) -> None:
    """Ends this process and those that it started. A run's folder is safe at any moment."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(status)


def _on_signal(number: int, frame: object) -> None:
    if interrupted.is_set() and number == signal.SIGINT:
        if owns_process.is_set():
            exit_now(130)
        raise KeyboardInterrupt
    interrupted.set()


@contextmanager
def deferred_interrupts() -> Iterator[None]:
    """Let a signal only raise a flag, so that no shutdown is cut in half. A second Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {n: signal.signal(n, _on_signal) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except Exception:
        if interrupted.is_set():
            raise KeyboardInterrupt from None
        raise
    else:
        if interrupted.is_set():  # it came after the last look, and a sweep must still stop
            raise KeyboardInterrupt
    finally:
        interrupted.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)


def _end_stuck_threads(earlier: set[int]) -> None:
    """Raises SystemExit in each newer thread that is inside a round. Python has no call for it."""
    raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
    deadline = time.monotonic() + _GRACE_S
    quiet = 0
    # Again and again, since a pool's thread goes on to the next task in its queue.
    while quiet < 3 and time.monotonic() < deadline:
        quiet += 1
        for ident, frame in sys._current_frames().items():
            modules = (f.f_globals.get("__name__", "") for f, _ in traceback.walk_stack(frame))
            if ident not in earlier and any(name.startswith(_ROUND_CODE) for name in modules):
                raise_in(ctypes.c_ulong(ident), ctypes.py_object(SystemExit))
                quiet = 0
        time.sleep(0.05)


def _stuck_at(thread: threading.Thread) -> str:
    stack = traceback.extract_stack(sys._current_frames().get(thread.ident or 0))
    libraries = (sys.base_prefix + "/lib", sys.prefix + "/lib", str(Path(__file__).parent.parent))
    own = [frame for frame in stack if not frame.filename.startswith(libraries)]
    return "".join(f" It was at {Path(f.filename).name}, line {f.lineno}." for f in own[-1:])


def within(
    limit_s: float, work: Callable[[], Any], limit: str = "a round exceeded runtime.round_timeout_s"
) -> Any:
    """Works in a thread, so that even code that never returns obeys the limit and Ctrl-C."""
    outcome = Future[object]()
    earlier = set(sys._current_frames())

    def play() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=play, daemon=True)
    thread.start()
    deadline = time.monotonic() + limit_s
    try:
        while not wait([outcome], 0.2).done and time.monotonic() < deadline:
            if interrupted.is_set():
                deadline = min(deadline, time.monotonic() + _GRACE_S)
    finally:
        if stuck := not outcome.done():
            place = _stuck_at(thread)
            _end_stuck_threads(earlier)
    if stuck:
        check_interrupt()
        raise RunError(f"{limit}={limit_s:g}; does some code hang?{place}")
    return outcome.result()


@cache
def end_with(parent: int) -> None:
    """Exit when that process does, so that even its SIGKILL leaves nothing behind."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
