"""Host facts, parsed from the raw text that the agent returns. A fact that a host lacks is None."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from typing import Any

_CPU = "/sys/devices/system/cpu"
_NIC = "/sys/class/net/{interface}"
_CLOCK = "/sys/devices/system/clocksource/clocksource0"
_SYSCTLS = (
    "net.core.rmem_max",
    "net.core.wmem_max",
    "net.core.rmem_default",
    "net.core.wmem_default",
    "net.core.busy_poll",
    "net.core.busy_read",
    "net.core.netdev_max_backlog",
    "net.core.somaxconn",
    "net.core.default_qdisc",
    "net.ipv4.tcp_congestion_control",
    "net.ipv4.tcp_available_congestion_control",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_wmem",
    "net.ipv4.ip_local_port_range",
    "kernel.io_uring_disabled",
)
_VALUES = {
    "hostname": "/proc/sys/kernel/hostname",
    "kernel": "/proc/sys/kernel/osrelease",
    "kernel_build": "/proc/sys/kernel/version",
    "clock_source": f"{_CLOCK}/current_clocksource",
    "clock_sources": f"{_CLOCK}/available_clocksource",
    "cpus_online": f"{_CPU}/online",
    "cpus_isolated": f"{_CPU}/isolated",
    "smt": f"{_CPU}/smt/active",
    "idle_driver": f"{_CPU}/cpuidle/current_driver",
    "numa_nodes": "/sys/devices/system/node/online",
    "mtu": f"{_NIC}/mtu",
    "nic_speed_mbps": f"{_NIC}/speed",
    "nic_numa_node": f"{_NIC}/device/numa_node",
} | {name: "/proc/sys/" + name.replace(".", "/") for name in _SYSCTLS}
_TEXT = {"hostname", "kernel", "cpus_online", "cpus_isolated", "numa_nodes"}
_GOVERNORS = f"{_CPU}/cpufreq/policy*/scaling_governor"
_IDLE = f"{_CPU}/cpu0/cpuidle/state*"

FILES = [
    *_VALUES.values(),
    "/etc/os-release",
    "/proc/cpuinfo",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    f"{_NIC}/device/uevent",
    _GOVERNORS,
    *(f"{_IDLE}/{name}" for name in ("name", "latency", "disable")),
]
"""What the agent is asked for: glob patterns, in which `{interface}` is the data interface."""


def parse_facts(hello: dict[str, Any], answer: dict[str, Any]) -> dict[str, Any]:
    """A flat JSON object, from an agent's `hello` and `facts` frames."""
    nic = _NIC.format(interface=answer.get("interface"))
    files = {path.replace(f"{nic}/", f"{_NIC}/"): text for path, text in answer.get("files", {}).items()}
    facts: dict[str, Any] = {name: _value(files.get(path), name in _TEXT) for name, path in _VALUES.items()}
    cpuinfo = files.get("/proc/cpuinfo", "")
    memory = _field(files.get("/proc/meminfo", ""), r"MemTotal:\s*(\d+) kB")
    load = _field(files.get("/proc/loadavg", ""), r"(\d+\.\d+) .*")
    facts |= {
        "platform": hello.get("platform"),
        "arch": hello.get("arch"),
        "build": hello.get("build"),
        "os": _field(files.get("/etc/os-release", ""), r'PRETTY_NAME="?(.*?)"?'),
        "cpu_model": _cpu_model(cpuinfo),
        "cpu_count": len(answer.get("cpus", ())),
        "virtual": " hypervisor" in cpuinfo if _field(cpuinfo, r"flags\s*:(.*)") else None,
        "memory_bytes": int(memory) * 1024 if memory else None,
        "load_average": float(load) if load else None,
        "steal_percent": _steal_percent(files.get("/proc/stat", "")),
        "governor": ",".join(sorted({t.strip() for p, t in files.items() if fnmatchcase(p, _GOVERNORS)}))
        or None,
        "nic_driver": _field(files.get(f"{_NIC}/device/uevent", ""), r"DRIVER=(.*)"),
        **_idle_states(files),
    }
    facts |= {f"offload_{name}": on for name, on in answer.get("offloads", {}).items()}
    facts |= {f"can_{name}": it.get("available") for name, it in answer.get("capabilities", {}).items()}
    scalars = {key: value for key, value in answer.items() if not isinstance(value, dict | list)}
    return facts | {key: value for key, value in scalars.items() if key != "type"}


def _value(text: str | None, keep_text: bool) -> int | str | None:
    text = " ".join((text or "").split())
    if text in ("", "-1"):  # sysfs says -1 for "unknown"
        return None
    return int(text) if text.isdecimal() and not keep_text else text


def _field(text: str, line: str) -> str | None:
    match = re.search(f"^{line}$", text, re.MULTILINE)
    return match[1].strip() if match else None


def _cpu_model(cpuinfo: str) -> str | None:
    if name := _field(cpuinfo, r"(?:model name|cpu|uarch)\s*:(.*)"):
        return name
    maker, part = _field(cpuinfo, r"CPU implementer\s*:(.*)"), _field(cpuinfo, r"CPU part\s*:(.*)")
    return f"Arm implementer {maker} part {part}" if part else None


def _steal_percent(stat: str) -> float | None:
    """The share of the time that the CPUs wanted to run, since boot, which the hypervisor kept from them."""
    ticks = [int(word) for word in (_field(stat, r"cpu +([\d ]+)") or "").split()]
    if len(ticks) < 8:
        return None
    user, nice, system, _idle, _iowait, irq, softirq, steal = ticks[:8]
    return round(100 * steal / max(1, user + nice + system + irq + softirq + steal), 2)


def _idle_states(files: dict[str, str]) -> dict[str, Any]:
    """The idle states that are enabled, and the longest time that waking from one takes."""
    states = {}
    for path in sorted(files):
        folder = path.removesuffix("/name")
        if fnmatchcase(path, f"{_IDLE}/name") and files.get(f"{folder}/disable", "0").strip() == "0":
            latency_us = files.get(f"{folder}/latency", "").strip()
            states[files[path].strip()] = int(latency_us) * 1000 if latency_us.isdecimal() else 0
    return {
        "idle_states": ",".join(states) or None,
        "idle_exit_latency_ns": max(states.values(), default=None),
    }
