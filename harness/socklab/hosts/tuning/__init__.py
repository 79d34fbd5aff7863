"""Changes a host's sysctls and its data interface. Each change is recorded for undoing before it is made."""

from socklab.hosts.tuning.change import Refused, SettingChange, Target
from socklab.hosts.tuning.interface import Mtu, await_link
from socklab.hosts.tuning.offload import Offload
from socklab.hosts.tuning.qdisc import Qdisc
from socklab.hosts.tuning.sysctl import Sysctl
from socklab.settings.host_and_link import Value

__all__ = ["Refused", "SettingChange", "Target", "await_link", "change_for"]

_KINDS: dict[str, type[SettingChange]] = {"offload": Offload, "mtu": Mtu, "qdisc": Qdisc, "sysctl": Sysctl}


def change_for(target: Target, key: str, value: Value) -> SettingChange:
    """`key` is as in a scenario, such as `mtu` or `offload.tso`."""
    return _KINDS[key.partition(".")[0]](target, key, value)
