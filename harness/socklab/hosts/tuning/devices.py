"""A host's network devices, and how they are stacked on one another."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

LIST_DEVICES = "ip -json -details address show"
ON_A_PARENT = ("vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec")
"""The kinds whose `link` carries their packets. That of a veth is its peer."""


@dataclass(frozen=True)
class Device:
    name: str
    kind: str = ""
    """Such as "bond" or "vlan". A NIC has none."""
    index: int = 0
    address: str = ""
    link_type: str = ""
    mtu: int = 0
    min_mtu: int = 0
    max_mtu: int = 0
    """0 if there is no limit."""
    queue_length: int = 0
    master: str = ""
    parent: str = ""
    foreign_parent: int = 0
    """The index of a parent in another network namespace."""
    is_up: bool = True
    has_carrier: bool = False
    has_ipv6: bool = False

    @property
    def hides_its_nic(self) -> bool:
        """Whether it passes its packets to a device that cannot be found from here."""
        return bool(self.foreign_parent) or self.kind == "openvswitch"


def parse_devices(listing: str) -> list[Device]:
    """From `ip -json -details`. Raises ValueError for any other text."""
    return [_device(link) for link in json.loads(listing) if "ifname" in link]


def _device(link: dict[str, Any]) -> Device:
    kind = link.get("linkinfo", {}).get("info_kind", "")
    stacked = kind in ON_A_PARENT
    return Device(
        name=link["ifname"],
        kind=kind,
        index=link["ifindex"],
        address=link.get("address", ""),
        link_type=link.get("link_type", ""),
        mtu=link["mtu"],
        min_mtu=link.get("min_mtu", 0),
        max_mtu=link.get("max_mtu", 0),
        queue_length=link.get("txqlen", 0),
        master=link.get("master", ""),
        parent=(link.get("link") or "") if stacked else "",
        foreign_parent=link.get("link_index", 0) if stacked else 0,
        is_up="UP" in link["flags"],
        has_carrier="LOWER_UP" in link["flags"],
        has_ipv6=any(address.get("family") == "inet6" for address in link.get("addr_info", ())),
    )


class DeviceStack:
    """The devices around the interface that a route names, which is `top`."""

    def __init__(self, devices: list[Device], top: Device) -> None:
        self.all, self.top = devices, top
        self.path = [each for each in self.top_down(_reached([top], self.below)) if each.is_up or each is top]
        """The devices that the interface's packets may pass, from the top down."""
        self.nics = [each for each in self.path if not any(lower.is_up for lower in self.below(each))]
        """The lowest of them, which send and receive."""

    def below(self, device: Device) -> list[Device]:
        """The ports of a bond or a bridge, or the parent of a VLAN."""
        return [each for each in self.all if each.master == device.name or each.name == device.parent]

    def above(self, device: Device) -> list[Device]:
        return [each for each in self.all if each.parent == device.name or each.name == device.master]

    def around(self, devices: Iterable[Device]) -> list[Device]:
        """These devices and all that are stacked on them, from the top down."""
        return self.top_down(_reached(devices, self.above))

    def top_down(self, devices: Iterable[Device]) -> list[Device]:
        return sorted(devices, key=self._height, reverse=True)

    def _height(self, device: Device) -> int:
        return 1 + max(map(self._height, self.below(device)), default=0)


def _reached(start: Iterable[Device], neighbours: Callable[[Device], list[Device]]) -> list[Device]:
    found = list(start)
    for device in found:
        found += [each for each in neighbours(device) if each not in found]
    return found
