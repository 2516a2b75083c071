"""Machines of our own, as network namespaces on one bridge with no way out."""

import os
import re
import shlex
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
from support import marked, survivors, wait_for

SUBNET = "10.77.0."


def traced(log):
    """A prefix that logs every address that a command and its children use."""
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    return ["strace", "-f", "-qq", "--seccomp-bpf", "-e", calls, "-s", "0", "-o", str(log)]


def addresses_in(log):
    found = re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', Path(log).read_text())
    return {address.removeprefix("::ffff:") for address in found}


class Network:
    def __init__(self):
        self.processes, self.machines, self.mark = [], {}, uuid.uuid4()

    def __enter__(self):
        self.switch = self._namespace()
        self._ip(self.switch, "link add bridge0 type bridge", "link set bridge0 up")
        return self

    def __exit__(self, *error):
        for process in survivors(self.mark):
            with suppress(psutil.Error):
                process.kill()
        for process in self.processes:
            process.kill()
            process.wait()

    def _spawn(self, command, env=os.environ, **options):
        self.processes.append(subprocess.Popen(command, env=marked(self.mark, env), **options))
        return self.processes[-1]

    def _namespace(self):
        pid = self._spawn(["unshare", "--net", "sleep", "3600"]).pid
        wait_for(lambda: os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        self._ip(pid, "link set lo up")
        return pid

    def _ip(self, pid, *lines):
        command = ["nsenter", f"--target={pid}", "--net", "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(lines), text=True, check=True)

    def add(self, connected=True):
        """A new machine's address."""
        pid, address = self._namespace(), f"{SUBNET}{len(self.machines) + 1}"
        self.machines[address] = pid
        if connected:
            wire = f"link add v{pid} type veth peer name eth0 netns {pid}"
            self._ip(self.switch, wire, f"link set v{pid} master bridge0 up")
            self._ip(pid, f"address add {address}/24 dev eth0", "link set eth0 up")
        return address

    def start(self, address, command, setup=(), **options):
        """`setup` holds commands, such as mounts, whose effect only this process sees."""
        script = " && ".join([*(shlex.join(map(str, line)) for line in setup), 'exec "$@"'])
        enter = ["nsenter", f"--target={self.machines[address]}", "--net", "unshare", "--mount"]
        return self._spawn([*enter, "sh", "-c", script, "sh", *map(str, command)], **options)
