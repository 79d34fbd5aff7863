"""Boots the guest, and carries commands into it."""

import contextlib
import itertools
import os
import shlex
import socket
import subprocess
import sys
import threading
from pathlib import Path

from lab import tool
from rdma.guest import parts
from rdma.guest.channel import KILL, frame, frames, in_thread

ADDRESSES = {"a": ("10.79.0.1", "fd79::1"), "b": ("10.79.0.2", "fd79::2")}
NO_RDMA_ADDRESS = "10.79.1.1"
_HERE = Path(__file__).resolve().parent
_BOOT_S = 600
_LIFE_S = 3000

_INIT = """
/busybox mkdir /machine
/busybox mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 machine /machine
/busybox mount -t proc proc /machine/proc
/busybox mount -t sysfs sysfs /machine/sys
/busybox mount -t devtmpfs dev /machine/dev
/busybox mount -t tmpfs run /machine/run
if [ -d /small ]; then
    /busybox cp -a /small /machine/run
    /busybox mount -o bind /machine/run/small /machine/run/small
    for folder in proc sys dev; do /busybox mount -o bind /machine/$folder /machine/run/small/$folder; done
fi
ulimit -l unlimited
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
exec /busybox chroot /machine /bin/sh -ec {script}
"""


def _set_up():
    ip = shlex.quote(str(tool("ip", "iproute2")))
    rdma = shlex.quote(str(tool("rdma", "iproute2")))
    steps = [
        "link set lo up",
        "link add data-a address 02:00:00:00:00:0a type veth peer name data-b address 02:00:00:00:00:0b",
        "link add plain type veth",
        f"address add {NO_RDMA_ADDRESS}/24 dev plain",
        "link set plain up",
        *(f"link set data-{host} mtu 9000 up" for host in ADDRESSES),
    ]
    routing = {"-4": [], "-6": []}
    for (version, rules), a, b in zip(routing.items(), *ADDRESSES.values(), strict=True):
        rules += ["rule add pref 100 lookup local", "rule delete pref 0"]
        for table, (host, mine, peer, theirs) in enumerate([("a", a, "b", b), ("b", b, "a", a)], 1):
            steps += [
                f"address add {mine}/{'24' if version == '-4' else '64 nodad'} dev data-{host}",
                f"neighbour add {theirs} lladdr 02:00:00:00:00:0{peer} dev data-{host}",
            ]
            rules += [
                f"route add {theirs} dev data-{host} table {table} src {mine}",
                f"rule add pref {table} iif lo to {theirs} lookup {table}",
                # The connection manager checks the way back before it accepts.
                f"rule add pref {table} oif data-{host} to {theirs} lookup {table}",
            ]

    def batch(lines, version=""):
        return f"printf '%s\\n' {shlex.join(lines)} | {ip} {version} -batch -"

    return f"""
echo 1 > /proc/sys/net/ipv4/conf/all/accept_local
{batch(steps)}
while [ -n "$({ip} -6 address show tentative scope global)" ]; do sleep 0.2; done
{batch(routing["-4"], "-4")}
{batch(routing["-6"], "-6")}
{rdma} link add rxe-a type rxe netdev data-a
{rdma} link add rxe-b type rxe netdev data-b
exec {shlex.join([sys.executable, "-S", "-B", str(_HERE / "inside.py")])} serve /dev/vport*p1
"""


class Guest:
    """It ends with the `with` block, and at the latest after `_LIFE_S`."""

    def __init__(self, folder, more_modules=(), cpus=2):
        """If `folder` has initramfs/small, the guest gets that in its memory, as /run/small."""
        self._more_modules, self._cpus = more_modules, cpus
        self._folder = folder
        self._console = folder / "console.log"
        self._clients = {}
        self._turn = threading.Lock()
        self.prefix = [sys.executable, "-I", "-S", str(_HERE / "channel.py"), str(folder / "relay")]

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._boot(stack)
            self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            self._listener.bind(self.prefix[-1])
            self._listener.listen(64)
            stack.callback(self._listener.shutdown, socket.SHUT_RDWR)
            in_thread(self._admit)
            in_thread(self._deliver)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def run(self, *argv):
        done = subprocess.run(
            [*self.prefix, *map(str, argv)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextlib.contextmanager
    def without_enterprise_id(self):
        inside = [sys.executable, "-S", "-B", _HERE / "inside.py"]
        self.run(*inside, "remove")
        try:
            yield
        finally:
            self.run(*inside, "add")

    def console(self):
        return self._console.read_text(errors="replace")[-6000:]

    def _boot(self, stack):
        image, modules = parts.kernel()
        script = _INIT.format(script=shlex.quote(_set_up()))
        archive = parts.initramfs(self._folder, modules, script, self._more_modules)
        program, env = parts.qemu()
        self._port, theirs = socket.socketpair()
        stack.enter_context(self._port)
        # The watchdogs would take a busy machine for a locked-up guest.
        arguments = "console=ttyS0 quiet panic=-1 mitigations=off nowatchdog tsc=reliable no_timer_check"
        arguments += " norandmaps"  # qemu translates a program anew for each address at which it is loaded
        argv = [
            *("timeout", "--signal=KILL", "--foreground", str(_LIFE_S), *program),
            *("-accel", "tcg", "-nic", "none", "-smp", str(self._cpus), "-m", "1536"),
            *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio"),
            *("-kernel", image, "-initrd", archive, "-append", arguments),
            *("-virtfs", "local,path=/,mount_tag=machine,security_model=none,readonly=on,multidevs=remap"),
            *("-device", "virtio-serial", "-device", "virtserialport,chardev=relay"),
            *("-chardev", f"socket,id=relay,fd={theirs.fileno()}"),
        ]
        with theirs, self._console.open("w") as console:
            qemu = subprocess.Popen(
                argv,
                env=os.environ | env,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
        stack.callback(qemu.wait)
        stack.callback(qemu.terminate)
        self._answers = frames(stack.enter_context(self._port.makefile("rb")))
        stack.callback(self._port.shutdown, socket.SHUT_RDWR)
        self._port.settimeout(_BOOT_S)
        try:
            next(self._answers)
        except (StopIteration, OSError):
            raise AssertionError(f"the guest did not boot:\n{self.console()}") from None
        self._port.settimeout(None)

    def _admit(self):
        with contextlib.suppress(OSError):
            for command in itertools.count(1):
                self._clients[command], _ = self._listener.accept()
                in_thread(self._forward, command)

    def _forward(self, command):
        with self._clients[command] as client, client.makefile("rb") as stream:
            with contextlib.suppress(OSError):
                for _, kind, data in frames(stream):
                    self._send(frame(command, kind, data))
            with contextlib.suppress(OSError):
                self._send(frame(command, KILL))

    def _send(self, data):
        with self._turn:
            self._port.sendall(data)

    def _deliver(self):
        with contextlib.suppress(OSError, ValueError):
            for command, kind, data in self._answers:
                with contextlib.suppress(OSError):
                    self._clients[command].sendall(frame(0, kind, data))
        for client in list(self._clients.values()):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
