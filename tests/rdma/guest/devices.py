"""Two hosts in the guest, with the devices and the qdiscs that a distribution's kernel has.

Host `a` is the guest's first network namespace, and `b` another. Their NICs are the two ends of a gretap
tunnel: unlike a veth, it gets the default qdisc, which is fq_codel, and mq above it if it has several queues.
A change of settings starts many programs, and each takes several times as long from 9p, so these hosts have a
small file system of their own in the guest's memory.
"""

import contextlib
import json
import os
import shutil
from pathlib import Path

from lab import tool
from lab.network import BASIC_COMMANDS
from rdma.guest import parts
from rdma.guest.machine import Guest
from socklab.hosts.agent import launchers

BRIDGE = "ip link add top up type bridge; ip link set nic master top up"
BOND = """ip link add bond0 up type bond mode active-backup miimon 100
    ip link set nic master bond0
    ip link add spare type veth; ip link set spare master bond0"""
MACVLAN = "ip link set nic up; ip link add top link nic up type macvlan"
"""Scripts for `Hosts.wire`."""

_MODULES = ("ip_gre", "bonding", "bridge", "8021q", "macvlan", "sch_fq", "sch_tbf", "sch_hfsc", "sch_ingress")
_PROGRAMS = {
    "coreutils": (*BASIC_COMMANDS, "sleep", "touch", "true"),
    "iproute2": ("ip", "tc", "bridge"),
    "util-linux": ("nsenter", "unshare"),
    "mount": ("mount",),
    "procps": ("sysctl",),
    "ethtool": ("ethtool",),
    "busybox-static": ("busybox",),
}
_INSIDE = ("/run/small/usr/sbin/busybox", "chroot", "/run/small", "/usr/sbin/env")
"""Without `env`, BusyBox would run its own `sh` and `ip`."""

_SET_UP = """
sysctl -q net.core.fb_tunnels_only_for_init_net=1 net.ipv6.conf.default.accept_dad=0
ip netns add b
ip netns add container
ip -batch - <<END
    link add wire mtu 9500 type veth peer name wire mtu 9500 netns b
    address add 10.80.0.1/24 dev wire
    link set wire up
END
ip -n b -batch - <<END
    link set lo up
    address add 10.80.0.2/24 dev wire
    link set wire up
END
"""
_DEVICES = ("top", "bond0", "inner", "nic", "spare")
_CLEAR = f"""
printf 'link delete %s\\n' {" ".join(_DEVICES)} | ip -force -batch - 2>/dev/null || :
printf 'link delete %s\\n' top nic | ip -n b -force -batch - 2>/dev/null || :
"""
_STATE = f"""
ip -oneline link show; ip -oneline address show; ip -n container -oneline link show; tc -raw qdisc show | sort
for device in {" ".join(_DEVICES)}; do ethtool -k $device 2>/dev/null || :; done
cd /proc/sys/net; grep -s . ipv6/conf/*/mtu ipv4/tcp_rmem core/default_qdisc core/netdev_max_backlog
ip -n b -oneline link show; tc -n b -raw qdisc show | sort
"""


class Hosts:
    def __init__(self, guest, folder):
        self.guest, self.inventory = guest, folder / "hosts.toml"
        prefixes = {
            "a": [*guest.prefix, *_INSIDE],
            "b": [*guest.prefix, *_INSIDE, "nsenter", "--net=/run/netns/b"],
        }
        self.inventory.write_text(
            "".join(
                f'[hosts.{name}]\nssh = "local"\nlauncher = "standalone"\naddress = "10.81.0.{number}"\n'
                f"prefix = {json.dumps(prefix)}\n"
                for number, (name, prefix) in enumerate(prefixes.items(), 1)
            )
        )
        self.placement = {"hosts": self.inventory, "sender": "a", "receiver": "b"}
        self.options = ["--hosts", self.inventory, "--sender", "a", "--receiver", "b"]

    def command(self, *argv):
        """What runs a program on host `a`."""
        return [*self.guest.prefix, *_INSIDE, *argv]

    def sh(self, script, *arguments):
        return self.guest.run(*_INSIDE, "sh", "-ec", script, "sh", *arguments)

    def wire(self, script="", *, queues=1, top="nic", vlan=False):
        """Gives `a` a new `nic`, runs the script, and gives `top` the address. `b` takes any MTU."""
        tunnel = "type gretap ignore-df nopmtudisc local 10.80.0.{} remote 10.80.0.{}"
        self.sh(f"""{_CLEAR}
            ip link add nic mtu 1500 numtxqueues {queues} {tunnel.format(1, 2)}
            ip -n b -batch - <<END
                link add nic mtu 9000 up {tunnel.format(2, 1)}
                {"link add top link nic up type vlan id 5" if vlan else ""}
                address add 10.81.0.2/24 dev {"top" if vlan else "nic"}\nEND
            {script or "ip link set nic up"}
            ip address add 10.81.0.1/24 dev {top}
            until ip -oneline link show {top} | grep -q 'state U'; do sleep 0.1; done""")

    def state(self):
        return [line for line in self.sh(_STATE).splitlines() if "fe80" not in line]


def _make_small_root(root):
    parts.copy_programs(root, [tool(name, package) for package, names in _PROGRAMS.items() for name in names])
    lock = Path(os.environ.get("SOCKLAB_LOCK", "/run/lock/socklab"))
    agent = launchers.standalone_file()
    for folder in ("/proc", "/sys", "/dev", "/tmp", "/var", "/run", lock.parent, agent.parent):
        (root / Path(folder).relative_to("/")).mkdir(parents=True, exist_ok=True)
    shutil.copy(agent, root / agent.relative_to("/"))
    (root / "var/run").symlink_to("../run")


@contextlib.contextmanager
def booted(folder, more_modules=()):
    _make_small_root(folder / "initramfs/small")
    # On a busy machine, two CPUs would wait for each other.
    with Guest(folder, (*_MODULES, *more_modules), cpus=1) as guest:
        hosts = Hosts(guest, folder)
        hosts.sh(_SET_UP)
        yield hosts
        print(guest.console())
