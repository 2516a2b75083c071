"""A Slurm of our own, on one machine that is a network namespace."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from network import Network
from support import wait_for

needs_slurm = pytest.mark.skipif(
    not all(map(shutil.which, ("slurmctld", "slurmd", "munged"))), reason="needs slurm-wlm"
)
CONFIG = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmUser=root
AuthInfo=socket={home}/munge
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
NodeName={host} NodeAddr={address} CPUs=2 State=UNKNOWN
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Slurm:
    """It runs two jobs at once."""

    def __init__(self, network, home):
        self.network, self.address = network, network.add()
        self.env = os.environ | {"SLURM_CONF": str(home / "slurm.conf")}
        host = socket.gethostname().partition(".")[0]
        (home / "slurm.conf").write_text(CONFIG.format(host=host, address=self.address, home=home))
        (home / "key").write_bytes(os.urandom(64))
        (home / "key").chmod(0o600)
        files = (f"--{name}-file={home / name}" for name in ("key", "pid", "seed", "log"))
        quiet = {"stderr": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        self.start(["munged", "--foreground", "--force", f"--socket={home}/munge", *files], **quiet)
        wait_for((home / "munge").exists, 20)
        for daemon in ("slurmctld", "slurmd"):
            self.start([daemon, "-D"], **quiet)
        wait_for(lambda: "idle\n" in self.ask("sinfo", "--noheader", "--format=%t"), 60)

    def start(self, command, **options):
        return self.network.start(self.address, command, env=self.env, **options)

    def ask(self, *command):
        return self.start(command, stdout=subprocess.PIPE, text=True).communicate(timeout=60)[0]

    def queue(self):
        """Each job's id, name and state."""
        rows = self.ask("squeue", "--noheader", "--array", "--format=%i %j %T").splitlines()
        return sorted(tuple(row.split()) for row in rows)


@contextmanager
def running_slurm():
    with TemporaryDirectory() as home, Network() as network:
        yield Slurm(network, Path(home))
