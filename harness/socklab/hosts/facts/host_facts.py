"""Host facts, parsed from the raw text that the agent returns. A fact that a host lacks is None."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from typing import Any

from socklab.hosts.agent_messages import failure
from socklab.hosts.facts.rdma_devices import rdma_devices
from socklab.hosts.facts.topology import SLOW_CORE_FILES, Topology, cpu_list

RDMA_CORE_THAT_HANGS = 44
"""The rsockets of this release have been seen to hang and to crash with several connections."""

_CPU = "/sys/devices/system/cpu"
_IDLE = f"{_CPU}/cpu0/cpuidle/state*"
_SYSCTL = "/proc/sys/"
_TEXTS = {
    "hostname": "/proc/sys/kernel/hostname",
    "kernel": "/proc/sys/kernel/osrelease",
    "clock_source": "/sys/devices/system/clocksource/clocksource0/current_clocksource",
    "governor": f"{_CPU}/cpu0/cpufreq/scaling_governor",
    "idle_driver": f"{_CPU}/cpuidle/current_driver",
    "cpus_online": f"{_CPU}/online",
    "cpus_isolated": f"{_CPU}/isolated",
    "numa_nodes": "/sys/devices/system/node/online",
    "time_namespace": "/proc/self/timens_offsets",
}
_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_FILES = (
    *_TEXTS.values(),
    _BOOT_ID,
    "/etc/os-release",
    *(f"/proc/{name}" for name in ("cmdline", "loadavg", "meminfo", "stat")),
    f"{_SYSCTL}kernel/io_uring_disabled",
    *(f"{_SYSCTL}net/core/{name}" for name in ("busy_poll", "busy_read", "default_qdisc", "somaxconn")),
    *(f"{_SYSCTL}net/core/{name}" for name in ("netdev_max_backlog", "optmem_max")),
    *(f"{_SYSCTL}net/core/{name}" for name in ("rmem_default", "rmem_max", "wmem_default", "wmem_max")),
    *(f"{_SYSCTL}net/ipv4/{name}" for name in ("ip_local_port_range", "tcp_congestion_control")),
    *(f"{_SYSCTL}net/ipv4/{name}" for name in ("tcp_rmem", "tcp_wmem")),
    *(f"{_IDLE}/{name}" for name in ("name", "latency", "disable")),
    f"{_CPU}/smt/active",
    f"{_CPU}/cpu[0-9]*/topology/thread_siblings_list",
    *SLOW_CORE_FILES,
    "/sys/devices/system/node/node*/cpulist",
    "/proc/irq/*/*_affinity_list",
    *(f"{folder}/socklab-undo.*/since" for folder in ("/tmp", "/dev/shm")),
)
"""The globs that a Linux agent reads. It adds the files of its cgroups and of RDMA devices by itself."""
# The devices below an interface, which may be a VLAN or a bond. The kernel stacks at most eight interfaces.
# A virtio device has these files in its parent, the PCI function.
_INTERFACE_FILES = [
    f"{'lower_*/' * depth}{device}/{name}"
    for depth in range(8)
    for device in ("device", "device/..")
    for name in ("numa_node", "msi_irqs/*")
] + [f"{'lower_*/' * depth}ifindex" for depth in range(1, 8)]
_MOST_BYTES = 1 << 18
# A kernel's command line may hold tokens and keys, and facts end up in reports that are passed around.
_TUNING = re.compile(
    r"isolcpus|nohz(_full)?|rcu_nocbs?(_poll)?|irqaffinity|threadirqs|skew_tick|preempt|idle|nosmt|maxcpus"
    r"|mitigations|(no)?(pti|spectre_v[12])|retbleed|(intel_|amd_)?iommu(\.\w+)?|(intel|amd)_pstate"
    r"|(intel_idle|processor)\.max_cstate|cpuidle\.\w+|clocksource|tsc|pcie_aspm|numa_balancing"
    r"|transparent_hugepage|(default_)?hugepages(z)?"
)


def facts_request(address: str | None) -> dict[str, Any]:
    """The frame that asks for the host's facts, with those of the interface that has this address."""
    return {
        "type": "facts",
        "address": address,
        "files": dict.fromkeys(_FILES, _MOST_BYTES) | {"/proc/cpuinfo": 4096},  # the first CPU speaks for all
        "interface_files": dict.fromkeys(_INTERFACE_FILES, _MOST_BYTES),
        "libraries": ["librdmacm.so.1", "libibverbs.so.1"],
    }


def interpret_facts(answer: dict[str, Any]) -> dict[str, Any]:
    """An agent's `facts` frame, with its capabilities worded and what follows from its files added."""
    for capability in answer["capabilities"].values():
        error = capability.pop("error", None)
        said = {} if error is None else failure(error)
        capability |= {"available": error is None, "reason": said.get("reason"), "remedy": said.get("remedy")}
    if "files" in answer:
        files, nic = answer["files"], answer["interface"] or {}
        answer["kernel_id"] = files.get(_BOOT_ID, "").strip()
        answer["rdma"] = _rdma_facts(files, nic.get("name"), answer.pop("libraries"))
        nic["devices"] = _nic_devices(files)
    return answer


def parse_facts(hello: dict[str, Any], answer: dict[str, Any]) -> dict[str, Any]:
    """A flat JSON object, from an agent's `hello` and `facts` frames."""
    files: dict[str, str] = answer.get("files") or {}
    nic: dict[str, Any] = answer.get("interface") or {}
    cpuinfo = files.get("/proc/cpuinfo", "")
    memory = _field(files.get("/proc/meminfo", ""), r"MemTotal:\s*(\d+) kB")
    load = _field(files.get("/proc/loadavg", ""), r"(\d+\.\d+) .*")
    smt = _value(files.get(f"{_CPU}/smt/active", ""))
    topology = Topology(answer)
    facts: dict[str, Any] = {
        name: " ".join(files.get(path, "").split()) or None for name, path in _TEXTS.items()
    }
    facts |= {
        "platform": hello.get("platform"),
        "arch": hello.get("arch"),
        "build": hello.get("build"),
        "os": _field(files.get("/etc/os-release", ""), r'PRETTY_NAME="?(.*?)"?'),
        "kernel_arguments": _tuning_arguments(files.get("/proc/cmdline", "")),
        "cpu_model": _cpu_model(cpuinfo),
        "cpu_count": len(topology.allowed),
        "cpus_slow": cpu_list(topology.slow),
        "cpu_quota": _cpu_quota(files),
        "smt": None if smt is None else bool(smt),
        "virtual": " hypervisor" in cpuinfo if _field(cpuinfo, r"flags\s*:(.*)") else None,
        "memory_bytes": int(memory) * 1024 if memory else None,
        "load_average": float(load) if load else None,
        "steal_percent": _steal_percent(files.get("/proc/stat", "")),
        **_idle_states(files),
        "uring_multishot": answer.get("capabilities", {}).get("uring", {}).get("multishot"),
        "nic": nic.get("name"),
        "nic_driver": nic.get("driver"),
        "nic_lower": _lower_interfaces(files),
        "nic_numa_node": cpu_list(topology.nic_nodes),
        "nic_cpus": cpu_list(topology.near_nic),
        "nic_interrupt_cpus": cpu_list(topology.interrupted),
        "mtu": nic.get("mtu"),
        "link_speed_bps": nic["speed_mbps"] * 1_000_000 if "speed_mbps" in nic else None,
        "link_speed_nominal": nic.get("link_modes") == 0 or None,
    }
    for path, text in files.items():
        if path.startswith((f"{_SYSCTL}net/", f"{_SYSCTL}kernel/io_uring")):
            facts[path.removeprefix(_SYSCTL).replace("/", ".")] = _value(text)
    facts |= {f"offload_{name}": on for name, on in nic.get("offloads", {}).items()}
    facts |= {f"limit_{name}": limit for name, limit in (answer.get("limits") or {}).items()}
    facts |= {f"can_{name}": it.get("available") for name, it in answer.get("capabilities", {}).items()}
    facts |= answer.get("rdma") or {}
    # A platform without these files states its facts outright.
    stated = {key: value for key, value in answer.items() if isinstance(value, str | int | float)}
    # For the sake of old programs, the registry of Windows 11 says "Windows 10". Its builds start at 22000.
    if (build := _field(str(stated.get("kernel")), r"10\.0\.(\d+)")) and int(build) >= 22000:
        stated["os"] = re.sub(r"^Windows 10\b", "Windows 11", str(stated.get("os", "")))
    return facts | {key: value for key, value in stated.items() if key != "type"}


def has_undo_records(answer: dict[str, Any]) -> bool:
    """Whether a run has changes to undo on the host. It may be running still."""
    namespace = re.sub(r"\D", "", answer.get("network_namespace") or "")
    ours = f"/socklab-undo.{answer['kernel_id']}-{namespace}-"
    return any(ours in path for path in answer.get("files") or {})


def rdma_core_release(library: str) -> int | None:
    """From a file name such as librdmacm.so.1.3.44.0, which is of release 44."""
    match = re.search(r"\.so\.1\.\d+\.(\d+)(\.\d+)?$", library)
    return int(match[1]) if match else None


def cores_first(answer: dict[str, Any]) -> list[int]:
    """The CPUs that an agent may use, in the order in which `cpus = "auto"` gives them out."""
    return Topology(answer).best_first()


def _rdma_facts(files: dict[str, str], nic: str | None, libraries: dict[str, str]) -> dict[str, Any]:
    """The devices, the one at the data address, and the libraries' files, whose names carry the version."""
    facts: dict[str, Any] = {name.partition(".")[0]: file for name, file in libraries.items()}
    if devices := rdma_devices(files):
        facts["rdma_devices"] = "; ".join(map(str, devices))
    if serving := [device for device in devices if nic in device.interfaces]:
        facts |= {"rdma_device": serving[0].name, "rdma_device_software": serving[0].software}
    return facts


def _nic_devices(files: dict[str, str]) -> list[dict[str, Any]]:
    """The NUMA node and the interrupts' CPUs of each device below the interface."""
    devices: dict[str, dict[str, Any]] = {}
    for path, text in files.items():
        if match := re.fullmatch(r"(/sys/class/net/.*)/(?:numa_node|msi_irqs/(\w+))", path):
            folder, irq = match.groups()
            device = devices.setdefault(folder, {"numa_node": "", "interrupts": []})
            if irq is None:
                device["numa_node"] = text
            else:
                lists = (f"/proc/irq/{irq}/{kind}_affinity_list" for kind in ("effective", "smp"))
                device["interrupts"] += [files[each] for each in lists if each in files][:1]
    # The parent's files count only for a device that has none of its own.
    return [it for path, it in devices.items() if not (path.endswith("/..") and path[:-3] in devices)]


def _lower_interfaces(files: dict[str, str]) -> str | None:
    """The ports of a bond or a bridge, the parent of a VLAN, and those below them."""
    names = {name for path in files for name in re.findall(r"/lower_([^/]+)/ifindex$", path)}
    return " ".join(sorted(names)) or None


def _cpu_quota(files: dict[str, str]) -> float | None:
    """The smallest quota of the agent's cgroup and its ancestors, in CPUs."""
    quotas = []
    for path, text in files.items():
        folder, _, name = path.rpartition("/")
        if name in ("cpu.max", "cpu.cfs_quota_us"):  # cgroup v2 has the period in the same file
            words = [*text.split(), *files.get(f"{folder}/cpu.cfs_period_us", "").split()]
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def _value(text: str) -> int | str | None:
    text = " ".join(text.split())
    return int(text) if text.isdecimal() else text or None


def _field(text: str, line: str) -> str | None:
    match = re.search(f"^{line}$", text, re.MULTILINE)
    return match[1].strip() if match else None


def _tuning_arguments(command_line: str) -> str | None:
    words = command_line.partition(" -- ")[0].split()
    return " ".join(word for word in words if _TUNING.fullmatch(word.partition("=")[0])) or None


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
