"""The permissions that a key can need. Every key declares its own, and `runner.permission` enforces them."""

import ipaddress
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

PERMISSIONS = ("settings", "commands")

_OWN_GROUPS = ipaddress.ip_network("239.255.77.0/24")
_PRIVATE_GROUPS = ipaddress.ip_network("239.0.0.0/8")
_SCOPE_RELATIVE_GROUPS = tuple(map(ipaddress.ip_network, ("239.255.255.0/24", "239.195.255.0/24")))
"""RFC 2365 assigns the top of each private scope to protocols such as SSDP."""


@dataclass(frozen=True)
class Use:
    """A value that a case gives to a key. In a table of names, the key is like `env.HOME`."""

    key: str
    value: Any
    in_link: bool
    """Whether the case runs in a private link, and so on no real network."""
    port: int


@dataclass(frozen=True)
class Need:
    permission: Literal["settings", "commands"]
    action: str
    """What the scenario would do, with `{key}` and `{value}`."""
    when: Callable[[Use], bool] = lambda use: True


def _reaches_others(use: Use) -> bool:
    """Machines join assigned groups by default. In a private group, only a chosen port reaches them."""
    group = ipaddress.ip_address(use.value)
    if use.in_link or group in _OWN_GROUPS:
        return False
    if group.version == 6:
        assigned = not group.packed[1] & 0x10  # the "transient" flag of RFC 4291
    else:
        assigned = group not in _PRIVATE_GROUPS or any(group in block for block in _SCOPE_RELATIVE_GROUPS)
    return assigned or use.port != 0


NOTHING: tuple[Need, ...] = ()
"""For a key that runs and loads nothing of the scenario's choice, and changes and reaches nothing else."""
RUNS = (Need("commands", "run as {key}: {value}"),)
LOADS = (Need("commands", "load the library {value}"),)
SETS_VARIABLE = (Need("commands", "set {key} = {value}"),)
CONNECTS = (Need("commands", "send to the {key} at {value}"),)
SENDS = (Need("commands", "send as {key}: {value}"),)
MULTICASTS = (
    Need(
        "commands", "use the group {value}, which machines outside the run may have joined", _reaches_others
    ),
)
