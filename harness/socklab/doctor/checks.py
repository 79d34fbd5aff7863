"""The result of a check, and the checks of a host's access, features and sources of noise."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from socklab.errors import HostError
from socklab.hosts import Host
from socklab.hosts.addresses import family_of, first_of
from socklab.measurement.tolerances import MATERIAL

Status = Literal["ok", "warning", "unavailable", "failed"]

_SLOW_WAKE_NS = 10_000
_SMALL_BUFFER = 4 << 20
_SLOW_CLOCKS = ("hpet", "acpi_pm", "jiffies", "refined-jiffies", "pit", "xen")


class Check(NamedTuple):
    name: str
    status: Status
    finding: str
    remedy: str | None = None


@dataclass(eq=False)
class Section:
    """The checks of one host, or of the path from a sender to a receiver."""

    hosts: tuple[str, ...]
    checks: list[Check] = field(default_factory=list)
    facts: dict[str, Any] | None = None

    @property
    def failed(self) -> bool:
        return any(check.status == "failed" for check in self.checks)


def put_back(host: Host) -> Iterator[Check]:
    """Finishes undoing the changes of a run that was killed together with its helper on the host."""
    try:
        if host.has_undo_records and host.undo_abandoned():
            host.refresh_facts()
            yield Check(
                "leftover changes", "ok", "an earlier run left the host changed, and it has been put back"
            )
    except HostError as error:
        yield Check("leftover changes", "failed", str(error).removeprefix(f"host {host.name}: "))


def check_host(host: Host) -> Iterator[Check]:
    facts = host.facts
    client, reason = facts.get("ssh_client"), facts.get("ssh_client_reason")
    access = {None: "this machine", "system": f"through the system's ssh, because {reason}"}
    way = access.get(client, f"through {client}")
    if program := facts.get("exec"):
        way = f"{way}, and then through {program}" if client else f"through {program}"
    yield Check("reachable", "ok", way)
    system = (facts.get(key) for key in ("os", "kernel", "arch", "cpu_model"))
    yield Check("system", "ok", ", ".join(str(part) for part in system if part))
    if wine := facts.get("wine"):
        finding = f"the agent runs under Wine {wine}, so its times and rates say nothing about Windows"
        yield Check("wine", "warning", finding, "measure on Windows itself")
    if (why_not_module := facts["launcher_reason"]) and host.platform == "linux":
        remedy = (
            "only `preload` and `rsocket` need the module launcher; "
            "to use them, install this machine's version of Python on the host"
        )
        yield Check("launcher", "ok", f"{host.launcher} ({why_not_module})", remedy)
    else:
        yield Check("launcher", "ok", host.launcher)
    if why_not_home := facts.get("agent_dir_reason"):
        yield Check("agent folder", "ok", f"outside the home folder, because {why_not_home}")
    yield _check_data_address(host)
    for name, capability in sorted(host.capabilities.items()):
        if capability["available"]:
            yield Check(name, "ok", capability.get("reason") or "available")
        else:
            yield Check(name, "unavailable", capability["reason"], capability.get("remedy"))
    yield from check_noise(facts)


def _check_data_address(host: Host) -> Check:
    """Checks the first address of each family in the inventory, or the default address if it gives none."""
    remedy = f"set address under [hosts.{host.name}] to that of the host's data interface"
    if host.facts["address"] is None:
        return Check(
            "data address", "failed", "unknown, because SSH did not report which address it reached", remedy
        )
    network, findings = host.network, []
    for family in dict.fromkeys(map(family_of, network.addresses)) if host.entry.address else ["auto"]:
        address = first_of(network.addresses, family) or ""
        try:
            facts = network.facts_at(address)
        except HostError as error:
            return Check("data address", "failed", str(error), remedy)
        if facts["nic"] is None and host.platform == "linux" and not address.startswith("127."):
            remedy += "; if the host is behind NAT, put the translated address in public_address"
            return Check("data address", "failed", f"no interface of the host has {address}", remedy)
        link = f" on {facts['nic']}, MTU {facts['mtu']}" if facts["nic"] else ""
        public = first_of(network.public, family_of(address))
        findings.append(f"{address}{link}{f', reached as {public}' if public else ''}")
    return Check("data address", "ok", "; ".join(findings))


def check_noise(facts: Mapping[str, Any]) -> Iterator[Check]:
    """Checks the sources of noise. One that the host does not report is `unavailable`, never `ok`."""
    cpus, load = facts["cpu_count"], facts.get("load_average")
    effect, remedy = "two roles on this host would have to share it", "allow a CPU for each role"
    yield _warn_if(cpus < 2, "CPUs", f"{cpus} allowed", effect, remedy)
    if load is not None:
        effect = "other programs compete for the CPUs"
        remedy = "stop them, or pin the roles to idle CPUs with `cpus`"
        yield _warn_if(load > max(1, cpus / 4), "load", f"{load:.2f}", effect, remedy)

    if governor := facts.get("governor"):
        effect, remedy = "the CPU frequency changes with load", "run `cpupower frequency-set -g performance`"
        yield _warn_if(governor != "performance", "governor", governor, effect, remedy)
    else:
        yield _not_reported("governor")

    if states := facts.get("idle_states"):
        wake_ns = facts["idle_exit_latency_ns"]
        effect = f"a CPU takes up to {wake_ns // 1000} us to wake, which slows only the cases that block"
        remedy = f"run `cpupower idle-set -D {_SLOW_WAKE_NS // 1000}`"
        yield _warn_if(wake_ns > _SLOW_WAKE_NS, "idle states", states, effect, remedy)
    else:
        yield _not_reported("idle states")

    if clock := facts.get("clock_source"):
        effect = "this clock is slow to read, or has a coarse resolution"
        remedy = "choose tsc in /sys/devices/system/clocksource; if it is not offered, dmesg says why"
        yield _warn_if(clock in _SLOW_CLOCKS, "clock source", clock, effect, remedy)
    else:
        yield _not_reported("clock source")

    if (steal := facts.get("steal_percent")) is not None:
        finding = f"{steal:.1f}% of busy time since boot"
        effect, remedy = (
            "the hypervisor gives these CPUs to other guests",
            "use dedicated cores or bare metal",
        )
        yield _warn_if(steal >= 100 * MATERIAL, "steal", finding, effect, remedy)
    else:
        yield _not_reported("steal")

    for name, key in (("receive buffer cap", "net.core.rmem_max"), ("send buffer cap", "net.core.wmem_max")):
        if (cap := facts.get(key)) is not None:
            effect = "the kernel reduces any larger buffer to this size, so bursts overflow it sooner"
            remedy = f"run `sysctl -w {key}={4 * _SMALL_BUFFER}`"
            yield _warn_if(cap < _SMALL_BUFFER, name, f"{cap >> 10:,} KiB", effect, remedy)
        else:
            yield _not_reported(name, f"read {key} outside the host's network namespace")


def _warn_if(noisy: bool, name: str, finding: str, effect: str, remedy: str) -> Check:
    return Check(name, "warning", f"{finding}: {effect}", remedy) if noisy else Check(name, "ok", finding)


def _not_reported(name: str, remedy: str = "check the settings of the firmware or the hypervisor") -> Check:
    return Check(name, "unavailable", "the host does not report it", remedy)
