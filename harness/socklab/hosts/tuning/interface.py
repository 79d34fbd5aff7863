"""An interface's MTU, and the wait for its link."""

import re
import shlex
import time

from socklab.errors import HostError
from socklab.hosts.host import Host
from socklab.hosts.tuning.change import BY_HAND, SettingChange, each_of, run_script, sections, split_sections
from socklab.hosts.tuning.devices import ON_A_PARENT, Device, parse_devices
from socklab.hosts.tuning.sysctl import restoring_sysctl

LINK_UP_S = 60
LEAST_IPV6_MTU = 1280
_POLL_S = 0.1

_MTU_FUNCTIONS = (
    'mtu_of() { set -- $(ip -oneline link show dev "$1"); echo "$5"; }; '
    'has_mtu() { [ "$(mtu_of "$1")" = "$2" ]; }; '
    'give_mtu() { has_mtu "$@" || ip link set dev "$1" mtu "$2"; }; '
)
# One line for each other network namespace that has a process or a name.
_OTHER_NAMESPACES = r"""
set -- $(ls -Lid /proc/self/ns/net); seen=" $1 "
ls -Lid /proc/[0-9]*/ns/net /run/netns/* /run/docker/netns/* 2>/dev/null | while read -r inode file; do
  case $seen in *" $inode "*) continue ;; esac
  seen="$seen$inode "
  nsenter "--net=$file" ip -json -details link show 2>/dev/null
done; :"""


class MtuMover(SettingChange):
    """A change that moves the MTU of devices, and so that of the devices that are stacked on them."""

    def _plan_mtu_undo(self, moved: list[Device], mtu: int) -> str:
        """The undo command. Raises Refused if moving these devices to `mtu` would have a lasting effect."""
        family = self._stack.around(moved)
        for device in moved:
            if not device.min_mtu <= mtu <= (device.max_mtu or mtu):
                limits = f"{device.name} takes an MTU from {device.min_mtu} to {device.max_mtu}"
                raise self._refused(limits, Mtu.remedy)
        lowered = [each for each in self._stack.around(d for d in moved if d.mtu > mtu) if each.mtu > mtu]
        if mtu < LEAST_IPV6_MTU and (losing := [each.name for each in lowered if each.has_ipv6]):
            why = f"below {LEAST_IPV6_MTU} the kernel deletes the IPv6 addresses and settings of {losing[0]}"
            raise self._refused(why, f"choose a larger MTU, or {BY_HAND}")
        if lowered:
            self._require_no_foreign_children(lowered, mtu)
        self.disturbed, self.resets_link = family, True
        # A bond overwrites the MTUs of its ports, and so there are two passes. A bridge follows its ports by
        # itself until its own MTU is set, which stops that for good, and so they come first.
        words = {each: f"{shlex.quote(each.name)} {each.mtu}" for each in reversed(family)}
        undo = [self._unless_gone(each, f"has_mtu {pair}") for each, pair in words.items()]
        # Every change of the MTU overwrites that of IPv6.
        paths = {each: f"/proc/sys/net/ipv6/conf/{each.name}/mtu" for each in family if each.has_ipv6}
        if paths:
            values = self._run(f"cat {shlex.join(paths.values())}").split()
            for (each, path), value in zip(paths.items(), values, strict=True):
                undo.append(self._unless_gone(each, restoring_sysctl(path, value)))
        passes = 2 if len(family) > 1 else 1
        return (
            _MTU_FUNCTIONS + passes * "".join(f"give_mtu {pair}; " for pair in words.values()) + each_of(undo)
        )

    def _require_no_foreign_children(self, lowered: list[Device], mtu: int) -> None:
        """A macvlan or a VLAN follows its parent down and not up, and a container's is not listed here.

        Its namespace may be out of sight too, but the parent filters for the address of an active macvlan.
        """
        parents = [each for each in lowered if each.link_type == "ether"]
        if not parents:
            return
        filters = [f"bridge fdb show dev {shlex.quote(each.name)} 2>/dev/null; :" for each in parents]
        namespaces, *listed = split_sections(self._run(sections([_OTHER_NAMESPACES, *filters])))
        try:
            foreign = [device for line in namespaces.splitlines() for device in parse_devices(line)]
        except ValueError:
            raise self._refused("`ip` prints no valid JSON", "install a newer iproute2") from None
        known = {each.address for each in (*self._stack.all, *foreign)}
        for parent, entries in zip(parents, listed, strict=True):
            children = [
                each.name
                for each in foreign
                # An ipvlan follows its parent both ways.
                if each.foreign_parent == parent.index and each.mtu > mtu and not each.kind.startswith("ipv")
            ]
            unicast = re.findall(r"^(\w[02468ace](?::\w\w){5}) self permanent", entries, re.MULTILINE)
            if children := children or sorted(set(unicast) - known):
                why = f"an MTU of {mtu} on {parent.name} would lower that of {children[0]} for good"
                raise self._refused(f"{why}, which is in another network namespace", BY_HAND)


class Mtu(MtuMover):
    order = 2
    remedy = "choose an MTU that `ip -d link` shows the device to support"

    def inspect(self) -> None:
        self._steps: list[Device] = []
        if not self._undoes:  # a private link is made with its MTU
            return
        self.devices = self._stack.path
        self._steps = list(dict.fromkeys(self._steps_for(self._stack.top, exactly=True)))
        if self._steps:
            ports = [port for each in self._steps if each.kind == "bond" for port in self._stack.below(each)]
            self._undo = self._plan_mtu_undo(list(dict.fromkeys(self._steps + ports)), int(self.asked))

    def _steps_for(self, device: Device, *, exactly: bool) -> list[Device]:
        """The devices to set, in order, so that this one has the MTU, or else at least carries it."""
        mtu, below = int(self.asked), self._stack.below(device)
        moves = device.mtu < mtu or (exactly and device.mtu > mtu)
        if moves and device.kind == "bridge" and not below:
            raise self._refused("a bridge without ports would never follow its ports again", BY_HAND)
        if device.kind == "openvswitch" and device.mtu < mtu:
            raise self._refused("the ports of an Open vSwitch would keep their MTU", BY_HAND)
        # A bridge follows its ports. Any other master sets them, and a parent only has to be large enough.
        if moves and device.kind != "bridge" and device.kind not in ON_A_PARENT:
            beneath = [step for each in below for step in self._steps_for(each, exactly=True)]
            return [*(each for each in beneath if each not in below), device, *beneath]
        follows = moves and device.kind == "bridge" and device.mtu > mtu
        return [step for each in below for step in self._steps_for(each, exactly=follows)] + [device] * moves

    def apply(self) -> None:
        if self._steps:
            steps = " && ".join(f"give_mtu {shlex.quote(each.name)} {self.asked}" for each in self._steps)
            self._run(_MTU_FUNCTIONS + steps, self._undo)

    def read_back(self) -> None:
        if not self._undoes:
            self.effective = self.host.facts["mtu"]
            return
        shown = self._run(_MTU_FUNCTIONS + "; ".join(f"mtu_of {shlex.quote(d.name)}" for d in self.devices))
        self.effective = min(map(int, shown.split()), default=0)


def await_link(host: Host, interface: str) -> bool:
    """Returns whether the link was down at first. Raises HostError if it stays down."""
    deadline, was_down = time.monotonic() + LINK_UP_S, False
    show = f"ip -oneline -details link show dev {shlex.quote(interface)}"
    while (state := run_script(host, show)).status == 0 and not _carries_traffic(state.output):
        if time.monotonic() > deadline:
            raise HostError(
                f"host {host.name}: {interface} has no link {LINK_UP_S} s after a change of its settings"
            )
        was_down = True
        time.sleep(_POLL_S)
    return was_down


def _carries_traffic(shown: str) -> bool:
    """A bond waits for its `updelay` before it uses a port again, and a bridge for its spanning tree."""
    held_back = r"mii_status (DOWN|GOING)|bridge_slave state (listening|learning)"
    return "LOWER_UP" in shown and not re.search(held_back, shown)
