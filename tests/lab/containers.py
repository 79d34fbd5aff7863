"""Real containers, which podman and runc start from a folder that holds nothing but BusyBox.

    def test_something(containers):
        containers.start("a"), containers.start("b", "--read-only")
        socklab.run(workload="pingpong", **containers.lab.placement)

Each joins the network namespace of the lab's host of its name, and takes that host's place in the inventory.
podman keeps its state in the lab's folder, and the cgroups are removed at the end.
"""

import contextlib
import os
import secrets
import shutil
import subprocess
from pathlib import Path

from lab.network import BASIC_COMMANDS
from lab.tools import tool
from lab.waiting import wait_until

_COMMANDS = (*BASIC_COMMANDS, "head", "ln", "sha256sum", "sleep")
_CGROUPS = Path("/sys/fs/cgroup")


class Containers:
    def __init__(self, lab):
        self.lab = lab
        self._folder = lab.folder / "podman"
        self._cgroup = f"socklab-test-{secrets.token_hex(4)}"
        self._names = []
        self._folder.mkdir()
        (settings := self._folder / "containers.conf").write_text('[engine]\nlock_type = "file"\n')
        self.podman = [
            *("env", f"CONTAINERS_CONF={settings}", str(tool("podman")), "--runtime", str(tool("runc"))),
            *("--storage-driver", "vfs", "--cgroup-manager", "cgroupfs", "--events-backend", "none"),
            *(f"--{key}={self._folder / key}" for key in ("root", "runroot", "tmpdir")),
        ]

    def call(self, *words):
        done = subprocess.run([*self.podman, *map(str, words)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def root(self, name):
        return self._folder / f"root-{name}"

    def exec(self, name):
        return [*self.podman, "exec", "-i", f"{self._cgroup}-{name}"]

    def start(self, name, *options, commands=_COMMANDS, **entry):
        host, root = self.lab.hosts.get(name) or self.lab.add_host(name), self.root(name)
        if lock := os.environ.get("SOCKLAB_LOCK"):
            options = (*options, "--tmpfs", f"{Path(lock).parent}:noexec,mode=1777")
        for folder in ("bin", "etc", "tmp"):
            (root / folder).mkdir(parents=True)
            (root / folder).chmod(0o1777 if folder == "tmp" else 0o755)
        shutil.copy(tool("busybox", "busybox-static"), root / "bin/busybox")
        for command in commands:
            (root / "bin" / command).symlink_to("busybox")
        self._names.append(f"{self._cgroup}-{name}")
        self.call(
            *("run", "--detach", "--name", self._names[-1], "--cgroup-parent", f"/{self._cgroup}"),
            *("--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096", "--stop-timeout", "0"),
            *("--network", f"ns:/proc/{host.pid}/ns/net", "--env", "PATH=/bin", *options),
            *("--pidfile", self._folder / f"{name}.pid", "--rootfs", root, "/bin/busybox", "sleep", "900"),
        )
        self.lab.configure(name, **{"ssh": None, "exec": self.exec(name)} | entry)
        return host

    def join_cgroups(self, name):
        """A prefix that runs a command in the container's cgroups."""
        made = Path(f"/proc/{self._first_pid(name)}/cgroup").read_text().split()[0].split(":")[2]
        files = (*_CGROUPS.glob(f"{made[1:]}/cgroup.procs"), *_CGROUPS.glob(f"*{made}/cgroup.procs"))
        return ["sh", "-c", "".join(f"echo $$ >{file} && " for file in files) + 'exec "$@"', "sh"]

    def restart(self, name):
        self.call("restart", "--time", "0", f"{self._cgroup}-{name}")

    def processes(self, name):
        """The command lines of all that runs in it, besides its first process."""
        return list(filter(None, self._command_lines(name)))

    def zombies(self, name):
        """Its first process never collects them, as in many a pod."""
        return self._command_lines(name).count("")

    def _command_lines(self, name):
        found = []
        for process in Path(f"/proc/{self._first_pid(name)}/root/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if process.name != "1":
                    found.append((process / "cmdline").read_bytes().replace(b"\0", b" ").decode())
        return found

    def _first_pid(self, name):
        return int((self._folder / f"{name}.pid").read_text())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            if self._names:
                self.call("rm", "--force", "--ignore", "--time", "0", *self._names)
        finally:
            wait_until(self._remove_cgroups, 60)

    def _remove_cgroups(self):
        """The last of podman's own processes may still be in them."""
        made = [*_CGROUPS.glob(self._cgroup), *_CGROUPS.glob(f"*/{self._cgroup}")]
        for parent in made:
            for folder, _, _ in os.walk(parent, topdown=False):
                with contextlib.suppress(OSError):
                    Path(folder).rmdir()
        return not any(parent.exists() for parent in made)
