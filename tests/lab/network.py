"""The lab in namespaces. The package's docstring shows how to use it."""

import contextlib
import ctypes
import functools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import socklab
from lab.delay import DelayLine
from lab.sshd import THIS_PYTHON, Site, SshHost, agent_pids, link_python, sshd_program
from lab.tools import CACHE, CHECKOUT, tool
from socklab.hosts.undo import RECORDS_IN

_CLONE_NEWNET = 0x40000000
_UNSHARE = ("--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc")
_DROP_MARK = 0xD0

# conda-forge's sshd needs /var/empty. The host gets a /var of its own, with the machine's folders in it.
_VAR_EMPTY = """
    mkdir -p /run/var/empty
    for folder in /var/*/; do
        [ "$folder" = /var/empty/ ] || { mkdir "/run$folder"; mount -n --rbind "$folder" "/run$folder"; }
    done
    mount -n --rbind /run/var /var
"""

BASIC_COMMANDS = (
    "sh",
    "cat",
    "chmod",
    "env",
    "grep",
    "id",
    "ls",
    "mkdir",
    "mv",
    "rm",
    "rmdir",
    "sort",
    "uname",
    "wc",
)
"""All that the manual asks of a host."""


@functools.cache
def why_no_namespaces():
    if os.geteuid() != 0:
        return "root, to make network namespaces"
    script = f"{_ip()} link add name b0 type bridge && {_ip()} link add name v0 type veth"
    tried = subprocess.run(
        [tool("unshare", "util-linux"), *_UNSHARE, "sh", "-c", script], capture_output=True, text=True
    )
    return f"namespaces, bridges and veth ({tried.stderr.strip()})" if tried.returncode else None


def mac_of(link, number):
    """The Ethernet address of a host on the "data" or the "mgmt" link. The controller's number is 254."""
    return f"02:00:00:00:{77 if link == 'data' else 78}:{number:02x}"


def known_neighbours(network, device, numbers):
    """The commands for `ip` that spare a host the ARP and neighbour lookups of these hosts."""
    net = {"data": 77, "mgmt": 78}[network]
    return [
        f"neighbour replace {address} lladdr {mac_of(network, number)} dev {device} nud permanent"
        for number in numbers
        for address in (f"10.{net}.0.{number}", f"fd{net}::{number}")
    ]


def _ip():
    return tool("ip", "iproute2")


def _run(argv, text=None):
    done = subprocess.run([str(word) for word in argv], input=text, capture_output=True, text=True)
    assert done.returncode == 0, f"{argv} {text or ''}: {done.stderr}"
    return done.stdout


def ip(host, *commands):
    """Runs `ip` commands on a host, or with None on the controller."""
    _run([*(host.enter()[:2] if host else []), _ip(), "-batch", "-"], "\n".join(commands))


def _libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


class Counter:
    """How many packets a rule has acted on."""

    def __init__(self, name):
        self._name = name

    @property
    def packets(self):
        listed = json.loads(
            _run([tool("nft", "nftables"), "-j", "list", "counter", "netdev", "lab", self._name])
        )
        return listed["nftables"][-1]["counter"]["packets"]


class LabHost(SshHost):
    def __init__(self, lab, name, number):
        super().__init__(lab, name)
        self.address, self.address6 = f"10.77.0.{number}", f"fd77::{number}"
        self.management, self.management6 = f"10.78.0.{number}", f"fd78::{number}"
        self.number = number
        self._lab, self._holder, self._line = lab, None, None

    def start(self, *, shell, python, sshd, openssh, password, setup, own_kernel_id):
        path = str(self.bin)
        if python == THIS_PYTHON:
            path += ":/usr/bin:/bin:/usr/sbin:/sbin"
        else:
            for command in BASIC_COMMANDS:
                (self.bin / command).symlink_to(shutil.which(command))
        if python:
            link_python(self.bin, Path(python))
        (self.folder / "passwd").write_text(
            f"root:x:0:0::{self.home}:{shell}\nsshd:x:65533:65534::/run/sshd:/bin/false\n"
        )
        (self.folder / "shadow").write_text(f"root:{password or '*'}:20000::::::\n")
        (self.folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
        program = openssh / "sshd" if openssh else sshd_program()
        daemon = self._sshd_command(program, [self.management, self.management6], path, sshd)
        hidden = {CHECKOUT, *(Path(p) for p in socklab.__path__ if not Path(p).is_relative_to(CHECKOUT))}
        CACHE.mkdir(parents=True, exist_ok=True)
        cache, number = shlex.quote(str(CACHE)), self.number
        # This shell is the host's init: when its input ends, the kernel kills all that runs on the host.
        script = f"""set -e
            mount -n -t sysfs sysfs /sys
            mount -n -t tmpfs -o mode=755 none /run
            mkdir /run/sshd /run/tools /run/lock
            mount -n --bind {cache} /run/tools
            for folder in {shlex.join(map(str, hidden))}; do mount -n -t tmpfs none "$folder"; done
            mkdir -p {cache}
            mount -n --bind /run/tools {cache}
            mount -n --bind passwd /etc/passwd
            [ ! -e /etc/shadow ] || mount -n --bind shadow /etc/shadow
            {"mount -n --bind boot_id /proc/sys/kernel/random/boot_id" if own_kernel_id else ""}
            echo {self.name} >/proc/sys/kernel/hostname
            HOME={self.home}
            {_VAR_EMPTY if openssh else ""}
            {setup}
            echo isolated; read wired
            {shlex.quote(str(_ip()))} -batch - <<END
                link set lo up
                address add {self.address}/24 dev data0
                address add {self.address6}/64 dev data0 nodad
                address add {self.management}/24 dev mgmt0
                address add {self.management6}/64 dev mgmt0 nodad
                link set data0 up
                link set mgmt0 up\nEND
            {shlex.join(daemon)} </dev/null &
            cat >/dev/null
        """
        self._holder = subprocess.Popen(
            [tool("unshare", "util-linux"), *_UNSHARE, "sh", "-c", script],
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._holder.stdout.readline() == b"isolated\n", "the host's namespaces could not be set up"
        self._proc = Path(f"/proc/{self._holder.pid}")
        self._namespace = (self._proc / "ns/net").readlink()
        wiring = "".join(
            f"link add {link}-{number} type veth peer name {link}0 address {mac_of(link, number)} "
            f"netns {self._holder.pid}\n"
            f"link set {link}-{number} master {link} up\n"
            for link in ("data", "mgmt")
        )
        _run([_ip(), "-batch", "-"], wiring)
        self._holder.stdin.write(b"\n")

    def stop(self):
        """Ends the host and all that runs on it, like a power cut."""
        if self._line:
            self.undelay()
        if self._holder and self._holder.poll() is None:
            # Linux gives a namespace's number to a later one, whose host would find these undo records.
            with (self._proc / "ns/net").open() as namespace:
                self._holder.stdin.close()
                self._holder.wait()
                for records in Path(RECORDS_IN).glob(
                    f"socklab-undo.*-{os.fstat(namespace.fileno()).st_ino}-*"
                ):
                    shutil.rmtree(records)
        if self._holder:
            self._holder.stdin.close()
            self._holder.stdout.close()

    @property
    def pid(self):
        """Of a process in this host's network namespace."""
        return self._holder.pid

    def enter(self):
        """The words that run a command on this host without SSH."""
        spaces = {"net": "net", "mount": "mnt", "pid": "pid_for_children"}
        return [
            str(tool("nsenter", "util-linux")),
            *(f"--{k}={self._proc}/ns/{v}" for k, v in spaces.items()),
        ]

    def run(self, *argv):
        """Runs a command on this host, and returns its output."""
        return _run([*self.enter(), *argv])

    def popen(self, *argv, **keywords):
        """Starts a command on this host's network only: it sees the checkout, and is the caller's to end."""
        return subprocess.Popen([*self.enter()[:2], *map(str, argv)], **keywords)

    def shape(self, rate, burst="32kb", latency="50ms"):
        """Limits what this host sends on the data link with tbf. `rate` is as tc takes it: "100mbit"."""
        qdisc = ("root", "tbf", "rate", rate, "burst", burst, "latency", latency)
        _run([*self.enter()[:2], tool("tc", "iproute2"), "qdisc", "replace", "dev", "data0", *qdisc])

    def delay(self, out, back=None):
        """Puts a delay line on the data link, with a Way for what this host sends and what it receives."""
        if self._line:
            self.undelay()
        # A long path begins at a router nearby. ARP across the whole of it would give up after three seconds.
        others = [host for host in self._lab.hosts.values() if host is not self]
        ip(self, *known_neighbours("data", "data0", [other.number for other in others]))
        for other in others:
            ip(other, *known_neighbours("data", "data0", [self.number]))
        self._line = DelayLine(self.number, out, back or out)
        return self._line

    def undelay(self):
        """Takes the delay line out, and returns how many frames it dropped in each direction."""
        line, self._line = self._line, None
        return line.close()

    def cut(self, link="data"):
        """Silently unplugs the "data" or the "mgmt" link: neither end sees its carrier drop."""
        _run([_ip(), "link", "set", f"{link}-{self.number}", "nomaster"])

    def heal(self, link="data"):
        _run([_ip(), "link", "set", f"{link}-{self.number}", "master", link])
        # An ARP lookup that began during the cut could still give up, and so fail the next connection.
        _run([_ip(), "neighbour", "flush", "dev", link])

    def agents(self, role=None):
        """The agents' pids, fit for os.kill. Besides a trial's roles there are "lock" and "probe"."""
        return agent_pids(lambda pid: Path(f"/proc/{pid}/ns/net").readlink() == self._namespace, role)

    def drop_connections(self):
        """Kills the sshd process of each open connection. New ones are still accepted."""
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                here = (process / "ns/net").readlink() == self._namespace
                if here and re.match(rb"sshd[-\w]*: root", (process / "cmdline").read_bytes()):
                    os.kill(int(process.name), signal.SIGKILL)

    def sshd_children(self):
        """The processes of connections that sshd has not yet finished with, zombies among them."""
        pid = (self.folder / "sshd.pid").read_text().strip()
        return self.run("sh", "-c", f"grep -lsx 'PPid:.{pid}' /proc/[0-9]*/status; :").split()

    def listening(self, port):
        """Whether a TCP socket over IPv4 listens on this port."""
        return f":{port:04X} 00000000:0000 0A" in (self._proc / "net/tcp").read_text()

    def packets_received(self, link="data"):
        """Cheap enough to poll, to learn that a trial is under way."""
        lines = (self._proc / "net/dev").read_text().splitlines()
        return next(int(line.split(":")[1].split()[1]) for line in lines if f"{link}0:" in line)


class Lab(Site):
    address, address6 = "10.77.0.254", "fd77::254"
    """The controller on the data network."""

    def __init__(self):
        self._nft = tool("nft", "nftables")
        super().__init__()
        self._started = []
        self._rules = 0
        self._outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        _libc("unshare", _CLONE_NEWNET)
        bridges = "".join(
            f"link add {link} address {mac_of(link, 254)} type bridge mcast_snooping 0\n"
            f"address add 10.{net}.0.254/24 dev {link}\n"
            f"address add fd{net}::254/64 dev {link} nodad\n"
            f"link set {link} up\n"
            for link, net in (("data", 77), ("mgmt", 78))
        )
        _run([_ip(), "-batch", "-"], "link set lo up\n" + bridges)

    def add_host(
        self,
        name,
        *,
        shell="/bin/sh",
        python=THIS_PYTHON,
        sshd=None,
        openssh=None,
        password=None,
        setup="",
        own_kernel_id=False,
        **entry,
    ):
        """Starts a host, known to ssh as lab-NAME and to the inventory as NAME.

        python         another interpreter, or None; either leaves only BASIC_COMMANDS on the host's PATH
        sshd           sshd_config options
        openssh        the folder of another sshd than the system's
        password       a crypt(3) hash
        setup          shell lines to run in the host's mount namespace before sshd starts
        own_kernel_id  makes the host pass for a separate machine
        entry          inventory keys
        """
        host = LabHost(self, name, len(self._started) + 1)
        self._started.append(host)
        host.start(
            shell=shell,
            python=python,
            sshd=sshd,
            openssh=openssh,
            password=password,
            setup=setup,
            own_kernel_id=own_kernel_id,
        )
        host.wait_for_sshd()
        self._enrol(host, host.management, 22, "root", **{"address": [host.address, host.address6]} | entry)
        return host

    def drop(self, source, target, match="udp", *, every=None, numbers=None):
        """Drops packets on their way from one host to another, and returns their Counter.

        `match` is "udp", "tcp" or an nftables expression such as "udp length 72". Of the packets that it
        matches, all are dropped, or each `every`-th, or those with these `numbers`, counted from 0. Each
        rule counts for itself, and sees the packets that other rules drop.
        """
        return self._rule(source, target, match, every, numbers, f"meta mark set {_DROP_MARK}")

    def duplicate(self, source, target, match="udp", *, every=None, numbers=None):
        """As `drop`, but the packets arrive twice."""
        return self._rule(source, target, match, every, numbers, f'dup to "data-{target.number}"')

    def mark(self, source, target, *, every):
        """As `drop`, but IPv4 packets that can take an ECN mark get one."""
        return self._rule(source, target, "ip ecn ect0", every, None, "ip ecn set ce")

    def count(self, source, target, match="udp"):
        """As `drop`, but only counts."""
        return self._rule(source, target, match, None, None, "")

    def clear_rules(self):
        _run([self._nft, "flush", "ruleset"])

    def _rule(self, source, target, match, every, numbers, action):
        self._rules += 1
        counter, port = f"rule{self._rules}", f"data-{source.number}"
        mac = mac_of("data", target.number)
        match = f"meta l4proto {match}" if match in ("udp", "tcp") else match
        if every:
            match += f" numgen inc mod {every} == {every - 1}"
        elif numbers is not None:
            match += f" numgen inc mod {2**31} {{ {', '.join(map(str, numbers))} }}"
        hook = f'type filter hook ingress device "{port}" priority'
        _run(
            [self._nft, "-f", "-"],
            f"""add table netdev lab
            add counter netdev lab {counter}
            add chain netdev lab pick{source.number} {{ {hook} 0; }}
            add chain netdev lab drop{source.number} {{ {hook} 1; }}
            add rule netdev lab drop{source.number} meta mark {_DROP_MARK} drop
            add rule netdev lab pick{source.number} ether daddr {mac} {match} counter name {counter} {action}
            """,
        )
        return Counter(counter)

    def _stop(self):
        try:
            for host in self._started:
                host.stop()
        finally:
            _libc("setns", self._outside, _CLONE_NEWNET)
            os.close(self._outside)
