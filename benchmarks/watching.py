"""Runs a command, and notes when it prints and how much memory all its processes hold."""

import subprocess
import threading
import time
from contextlib import suppress

import psutil


def memory_bytes(root):
    """Proportional set size, so that shared pages count once."""
    total = 0
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.uss)
    return total


def watch(command, every_s=2.0):
    """Returns (seconds since the start, line) for each line, and the peak memory in bytes."""
    started, done, peaks = time.perf_counter(), threading.Event(), [0]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:

        def sample():
            while not done.wait(every_s):
                peaks.append(memory_bytes(process))

        threading.Thread(target=sample, daemon=True).start()
        lines = [(time.perf_counter() - started, line) for line in process.stdout]
        done.set()
        if process.wait():
            raise SystemExit(f"{command} failed")
    return lines, max(peaks)
