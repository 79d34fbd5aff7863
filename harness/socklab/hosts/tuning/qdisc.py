"""The qdiscs that an interface's packets pass, through tc."""

import json
import re
import shlex
from typing import NamedTuple

from socklab.hosts.tuning.change import (
    BY_HAND,
    Refused,
    each_of,
    restoring,
    sections,
    split_sections,
)
from socklab.hosts.tuning.devices import Device
from socklab.hosts.tuning.interface import MtuMover
from socklab.hosts.tuning.qdisc_options import RESTORABLE, options_to_restore

_KERNELS_OWN = "0:"
"""The handle of a qdisc that the kernel attached by itself. It cannot be changed, only made anew."""
_SHAPERS = ("tbf", "htb", "hfsc", "netem")
"""A rate or a delay holds for the interface as a whole. Any other qdisc acts only where a queue builds up."""
_ROOTS_OF_A_NIC = ("mq", "mqprio", "taprio", "multiq", "noqueue")
_HEADER_BYTES = {"ether": 14, "infiniband": 24, "none": 0}
_FRAMES_IN_A_QUANTUM = {"fq": 2}

# A namespace of one's own has no such sysctl, but shows the default on the queues of a new device.
_DEFAULT_KIND = (
    "cat /proc/sys/net/core/default_qdisc 2>/dev/null || unshare --net sh -c '"
    "ip link add a up numtxqueues 2 type veth && tc qdisc add dev a root handle 1: mq && "
    "set -- $(tc qdisc show dev a | grep parent) && echo $2' 2>/dev/null; :"
)


class _Shown(NamedTuple):
    kind: str
    handle: str
    parent: str
    """Empty for the root."""
    options: str


def _show(device: Device) -> str:
    """Sorted, because the order of an mq's children follows from their handles."""
    return f"tc qdisc show dev {shlex.quote(device.name)} | grep -v '^qdisc \\(ingress\\|clsact\\) ' | sort"


def _parse(listing: str) -> list[_Shown]:
    """The root first. This reads the text, because tc prints invalid JSON for several kinds."""
    lines = re.findall(r"^qdisc (\S+) (\S+) (?:root(?: refcnt \d+)?|parent (\S+))(.*)", listing, re.MULTILINE)
    found = [_Shown(kind, handle, parent, " ".join(rest.split())) for kind, handle, parent, rest in lines]
    return sorted(found, key=lambda each: bool(each.parent))


def _queues(qdiscs: list[_Shown]) -> list[_Shown]:
    """One qdisc for each transmit queue under mq, or else the root."""
    if qdiscs and qdiscs[0].kind == "mq":
        root = qdiscs[0].handle.removeprefix("0")
        return [each for each in qdiscs[1:] if each.parent.removeprefix("0").startswith(root)]
    return qdiscs[:1]


class Qdisc(MtuMover):
    """It is made after the MTU is set, and undone after that is: many kinds take their quantum from it."""

    order = 3
    remedy = "check the words with `tc qdisc add` on the host, and that its kernel has this qdisc"

    def inspect(self) -> None:
        words, stack = shlex.split(str(self.asked)), self._stack
        self._kind, self._words = words[0], shlex.join(words)
        shapes = self._kind in _SHAPERS or (self._kind == "cake" and "bandwidth" in words)
        self._per_queue = not shapes and self._kind not in _ROOTS_OF_A_NIC
        self.devices = [stack.top] if shapes else stack.nics
        for device in self.devices:
            if device.hides_its_nic and not shapes and self._kind != "fq":  # fq paces wherever it is
                why = f"packets queue at the NIC below {device.name}, which cannot be reached from here"
                raise self._refused(why, "set it on that NIC before the run")
        # Without the right to make a namespace, only the device itself can refuse the words.
        rehearsal = (
            f"! unshare --net true 2>/dev/null || unshare --net tc qdisc add dev lo root {self._words}"
        )
        needs_the_nic = self._kind in _ROOTS_OF_A_NIC or "offload" in words
        commands = ["tc -V", ":" if needs_the_nic or not self._undoes else rehearsal, _DEFAULT_KIND]
        for device in self.devices:
            commands += [_show(device), f"tc filter show dev {shlex.quote(device.name)}"]
        _, _, default, *listed = split_sections(self._run(sections(commands)))
        self._default = default.strip()
        self._before = dict(zip(self.devices, listed[::2], strict=True))
        if self._undoes:
            if any(filters.strip() for filters in listed[1::2]):
                raise self._unrestorable("it has a tree of qdiscs or filters")
            undo = [self._unless_gone(device, self._plan_undo(device)) for device in self.devices]
            self._undo = each_of(undo)
        self.disturbed = stack.around(self.devices)

    def _plan_undo(self, device: Device) -> str:
        qdiscs, tc = _parse(self._before[device]), f"tc qdisc {{}} dev {shlex.quote(device.name)} "
        queues = _queues(qdiscs)
        if len(qdiscs) > len(queues) + (bool(qdiscs) and qdiscs[0].kind == "mq"):
            raise self._unrestorable("it has a tree of qdiscs or filters")
        # The kernel's own root cannot be deleted, so another takes its place first.
        steps = [tc.format("add") + "root pfifo 2>/dev/null", tc.format("delete") + "root"]
        by_hand = [each for each in qdiscs if each.handle != _KERNELS_OWN]
        for each, options in zip(by_hand, self._options_of(device, by_hand), strict=True):
            place = f"parent {each.parent}" if each.parent else "root"
            steps.append(tc.format("replace") + f"{place} handle {each.handle} {each.kind} {options}")
        attempts, put_mtu_back = ["; ".join(steps)], ""
        own = {(q.kind, q.options) for q in queues if q.handle == _KERNELS_OWN and q.kind != "noqueue"}
        if own and (mtu := self._mtu_when_made(device, own)) != device.mtu:
            put_mtu_back = f"; restored=$?; ({self._plan_mtu_undo([device], mtu)}) && [ $restored = 0 ]"
            attempts.append(f"ip link set dev {shlex.quote(device.name)} mtu {mtu}; {attempts[0]}")
        return restoring(_show(device), self._before[device], *attempts) + put_mtu_back

    def _options_of(self, device: Device, by_hand: list[_Shown]) -> list[str]:
        """For each of these qdiscs, the words that make it again."""
        words: dict[str, str | None] = {each.handle: "" for each in by_hand if each.kind == "mq"}
        if len(words) < len(by_hand) and all(each.kind in ("mq", *RESTORABLE) for each in by_hand):
            try:
                listed = json.loads(self._run(f"tc -json -raw qdisc show dev {shlex.quote(device.name)}"))
            except ValueError:
                raise self._unrestorable(f"this tc is too old to list the options of {device.name}") from None
            words = {each["handle"]: options_to_restore(each) for each in listed} | words
        for each in by_hand:
            if words.get(each.handle) is None and (each.kind not in RESTORABLE or each.handle in words):
                raise self._unrestorable(f"{device.name} has a hand-made {each.kind} qdisc")
        return [words[each.handle] or "" for each in by_hand]

    def _mtu_when_made(self, device: Device, own: set[tuple[str, str]]) -> int:
        """The MTU at which the kernel makes these qdiscs again. Raises Refused if it would make others."""
        kind, options = min(own)
        name = shlex.quote(device.name)
        renew = f"renew it with `tc qdisc add dev {name} root pfifo; tc qdisc delete dev {name} root`"
        if len(own) > 1:
            raise self._unrestorable(f"the queues of {device.name} differ from one another", renew)
        if self._default and kind != self._default:
            why = f"{device.name} has {kind}, and the kernel would bring back {self._default}"
            raise self._unrestorable(why, renew)
        if kind == "pfifo" and options != f"limit {device.queue_length}p":
            raise self._unrestorable(f"the limit of {device.name} is no longer its txqueuelen", renew)
        quantum = re.search(r"\bquantum (\d+)(Kb)?", options)
        if not quantum or device.link_type not in _HEADER_BYTES:
            return device.mtu
        frames, header = _FRAMES_IN_A_QUANTUM.get(kind, 1), _HEADER_BYTES[device.link_type]
        shown = int(quantum[1]) * (1024 if quantum[2] else 1)
        if quantum[2] and abs(frames * (device.mtu + header) - shown) < 16:  # tc rounds what is that close
            return device.mtu
        return shown // frames - header

    def _unrestorable(self, why: str, remedy: str = "delete the root qdisc first") -> Refused:
        why = f"the present qdisc could not be restored exactly, because {why}"
        return self._refused(why, f"{remedy}, or {BY_HAND}")

    def reserve_undo(self) -> None:
        if self._undoes:
            self._run(":", self._undo)

    def apply(self) -> None:
        """Replacing a qdisc by one of its own kind would keep its old options, so it is deleted first."""
        steps = []
        for device, before in self._before.items():
            qdiscs, where = _parse(before), f"dev {shlex.quote(device.name)}"
            steps.append(f"tc qdisc delete {where} root 2>/dev/null; :")
            if self._per_queue and qdiscs and qdiscs[0].kind == "mq":
                numbers = " ".join(each.parent.partition(":")[2] for each in _queues(qdiscs))
                steps.append(f"tc qdisc add {where} root handle 1: mq")
                steps.append(
                    f"for n in {numbers}; do tc qdisc add {where} parent 1:$n {self._words} || exit; done"
                )
            else:
                steps.append(f"tc qdisc add {where} root {self._words}")
        # With an undo command of its own, the host ends this script before it begins to undo.
        self._run(sections(steps), ":")

    def read_back(self) -> None:
        found = []
        for listing in split_sections(self._run(sections(list(map(_show, self.devices))))):
            qdiscs = _parse(listing)
            found += (_queues(qdiscs) if self._per_queue else qdiscs[:1]) or [_Shown("none", "", "", "")]
        shown = next((each for each in found if each.kind != self._kind), found[0])
        self.effective = f"{shown.kind} {shown.options}".strip()

    @property
    def altered(self) -> bool:
        """tc spells the options in its own way, so only the kind is compared."""
        return self.effective is not None and str(self.effective).split()[0] != self._kind
