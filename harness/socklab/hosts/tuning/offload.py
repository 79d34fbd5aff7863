"""An offload of an interface, through ethtool."""

import re
import shlex
from dataclasses import dataclass, field

from socklab.hosts.tuning.change import SettingChange, Target, each_of, restoring, sections, split_sections
from socklab.hosts.tuning.devices import Device
from socklab.settings.host_and_link import Value
from socklab.settings.kinds import nearest, word

_SHORT_NAMES = {
    "rx-checksumming": "rx",
    "tx-checksumming": "tx",
    "scatter-gather": "sg",
    "tcp-segmentation-offload": "tso",
    "udp-fragmentation-offload": "ufo",
    "generic-segmentation-offload": "gso",
    "generic-receive-offload": "gro",
    "large-receive-offload": "lro",
    "rx-vlan-offload": "rxvlan",
    "tx-vlan-offload": "txvlan",
    "ntuple-filters": "ntuple",
    "receive-hashing": "rxhash",
}
"""`ethtool -k` prints the long names, and `ethtool -K` takes the short ones."""
_NEEDS = {"tso": ("sg", "tx"), "gso": ("sg",), "rx-gro-hw": ("rx",)}
"""The kernel turns the first off while one of the others is off."""
_ESSENTIAL = {"tso": ("tx-tcp-segmentation", "tx-tcp6-segmentation"), "sg": ("tx-scatter-gather",)}
"""ethtool shows a group as on if any member is. These are the members that ordinary traffic uses."""
_ON_RECEIPT = ("rx", "gro", "lro", "ntuple")
"""How the names of the offloads begin that only the receiving NIC performs."""


@dataclass
class _Feature:
    name: str
    on: bool
    note: str
    """Such as "fixed" or "requested on"."""
    members: list["_Feature"] = field(default_factory=list)

    @property
    def wanted(self) -> str:
        """What was last asked for, which can differ from what is in effect."""
        return self.note.split()[1] if self.note.startswith("requested") else "on" if self.on else "off"

    @property
    def changeable(self) -> list["_Feature"]:
        return [each for each in self.members or [self] if each.note != "fixed"]

    def is_in_effect(self, on: bool) -> bool:
        essential = [each for each in self.changeable if each.name in _ESSENTIAL.get(self.name, ())]
        return self.on == on and all(each.on == on for each in essential)


def _features(listing: str) -> dict[str, _Feature]:
    """By every name that a scenario may use."""
    found: dict[str, _Feature] = {}
    group = None
    for indent, name, state, note in re.findall(r"^(\s*?)([\w-]+): (on|off)(?: \[(.*)\])?$", listing, re.M):
        feature = _Feature(_SHORT_NAMES.get(name, name), state == "on", note)
        found[word(name)] = found[word(feature.name)] = feature
        if indent and group:
            group.members.append(feature)
        else:
            group = feature
    return found


class Offload(SettingChange):
    """It is set on the interface and on every device below it, since the kernel passes little down."""

    package = "ethtool"
    remedy = "`ethtool -k` on the host shows what the driver can change, and one offload may need another"

    def __init__(self, target: Target, key: str, value: Value) -> None:
        super().__init__(target, key, value)
        needed = ("sg", "scatter_gather", "tx", "tx_checksumming", "rx", "rx_checksumming")
        self.order = 0 if self.name in needed else 1

    def inspect(self) -> None:
        stack = self._stack
        found = {device: _features(listing) for device, listing in self._listings(stack.path).items()}
        if self.name not in (features := found[stack.top]):
            raise self._refused(
                "ethtool knows no such offload", nearest(self.name, features, "use a name from `ethtool -k`")
            )
        short = features[self.name].name
        on_receipt = short.startswith(_ON_RECEIPT)
        # Work that any device on the way down does in software is no longer left to the NIC.
        self.devices = stack.path if self.asked and not on_receipt else stack.nics
        self.disturbed, self.resets_link = stack.around(stack.path), True
        for device in self.devices:
            feature = found[device][self.name]
            if device.hides_its_nic and (on_receipt or self.asked):
                why = f"it acts on the NIC below {device.name}, which cannot be reached from here"
                raise self._refused(why, "set it on that NIC before the run")
            if not feature.changeable and feature.on != self.asked:
                why = f"the driver cannot change it on {device.name}"
                raise self._refused(why, "leave it out, or use another NIC")
            for needed in _NEEDS.get(short, ()) if self.asked else ():
                if not self._will_be_on(found[device], needed):
                    raise self._refused(f"it needs {needed}, which is off", f"set offload.{needed} = true")

    def _will_be_on(self, features: dict[str, _Feature], name: str) -> bool:
        for key, value in self._target.asked.items():
            if key.startswith("offload.") and features.get(key.partition(".")[2]) is features[name]:
                return bool(value)
        return features[name].on

    def _listings(self, devices: list[Device]) -> dict[Device, str]:
        return dict(zip(devices, split_sections(self._run(sections(list(map(_show, devices))))), strict=True))

    def apply(self) -> None:
        """The state is read again, since one offload can switch others off.

        Both the change and its undoing go from the top down. A device has LRO only while those above it do.
        """
        state, listings = "on" if self.asked else "off", self._listings(self._stack.path)
        features = {device: _features(listing)[self.name] for device, listing in listings.items()}
        if all(
            not each.changeable or (each.is_in_effect(bool(self.asked)) and each.wanted == state)
            for each in features.values()
        ):
            return
        steps, restores = [], []
        for device, feature in features.items():
            if feature.changeable:
                tool = f"ethtool -K {shlex.quote(device.name)}"
                # ethtool fails where a wish cannot be met yet, as on a bond before its ports have changed.
                steps.append(
                    f"{tool} {feature.name} {state} >&2" + " || :" * (device not in self._stack.nics)
                )
                restores.append(" ".join([tool, *(f"{m.name} {m.wanted}" for m in feature.changeable)]))
        undo = [
            self._unless_gone(device, restoring(_show(device), listing, "; ".join(restores)))
            for device, listing in listings.items()
        ]
        self._run(sections(steps), each_of(undo))

    def read_back(self) -> None:
        features = [_features(listing)[self.name] for listing in self._listings(self.devices).values()]
        holds = all(each.is_in_effect(bool(self.asked)) for each in features)
        self.effective = self.asked if holds else not self.asked


def _show(device: Device) -> str:
    return f"ethtool -k {shlex.quote(device.name)}"
