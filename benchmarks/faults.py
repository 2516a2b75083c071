"""python benchmarks/faults.py [key=value ...]: SIGKILLs at random moments must change no result."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

ROLES = ("cloud", "road", "edge", "host")
COMPARED = ("rounds.csv", "uploads.csv", "model.pt")
RUN = [sys.executable, "-m", "aptevs_flwr", "run"]


def processes_of(supervisor, role):
    found = []
    for process in supervisor.children():
        with suppress(psutil.Error):
            if process.cmdline()[3:4] == [role]:
                found.append(process)
    return found


def finished_rounds(out):
    return (
        len((out / "rounds.csv").read_bytes().splitlines()) if (out / "rounds.csv").exists() else 0
    )


def campaign(settings, kills, seed, out, longest_pause_s=0.6):
    """Most kills wait until rounds are under way again; the others also hit the recovery."""
    rng, sent = random.Random(seed), Counter()
    victims = [ROLES[index % len(ROLES)] for index in range(kills)]
    rng.shuffle(victims)
    command = [*RUN, *settings, "runtime=processes", f"out={out}"]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as supervisor:
        for role in victims:
            patient, before = rng.random() < 0.7 or not sent, finished_rounds(out)
            pause_s, pick = rng.uniform(0, longest_pause_s), rng.random()
            while supervisor.poll() is None and patient and finished_rounds(out) <= before:
                time.sleep(0.02)
            time.sleep(pause_s)
            while supervisor.poll() is None and not (alive := processes_of(supervisor, role)):
                time.sleep(0.02)
            if supervisor.poll() is not None:
                break
            alive[int(pick * len(alive))].kill()
            sent[role] += 1
        return supervisor.wait(), sent


def differing_files(one, other):
    return [name for name in COMPARED if (one / name).read_bytes() != (other / name).read_bytes()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument("--kills", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    settings = ["stop.target=0.99", f"stop.max_rounds={2 * args.kills}", *args.settings]
    with tempfile.TemporaryDirectory() as scratch:
        unbroken, broken = Path(scratch, "unbroken"), Path(scratch, "broken")
        command = [*RUN, *settings, "runtime=local", f"out={unbroken}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        status, sent = campaign(settings, args.kills, args.seed, broken)
        print(f"{sent.total()} SIGKILLs ({dict(sent)}); exit status {status}")
        if status or sent.total() < args.kills:
            raise SystemExit("the run failed, or ended before every kill was sent")
        if differing := differing_files(unbroken, broken):
            raise SystemExit(f"{', '.join(differing)} differ from the unbroken run's")
        print(f"{', '.join(COMPARED)} are identical to the unbroken run's")


if __name__ == "__main__":
    main()
