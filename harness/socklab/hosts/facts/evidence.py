"""Turns the raw counters in an agent's result into evidence of the path that its messages took.

The raw parts come from native/transports/transport.cpp, linux/path_evidence.hpp and windows/fast_path.cpp.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from socklab.hosts import agent_messages
from socklab.hosts.facts.network_counters import counters_in
from socklab.hosts.facts.rdma_devices import rdma_counters, rdma_devices
from socklab.hosts.facts.smc_diag import smc_sockets

_PATHS_WORST_FIRST = ("tcp", "smc-d", "preload", "smc-r", "rsocket")
_KERNEL_COUNTERS = {
    "Tcp.OutSegs": "tcp_segments_sent",
    "Tcp.InSegs": "tcp_segments_received",
    "Tcp.ActiveOpens": "tcp_connects",
    "Tcp.PassiveOpens": "tcp_accepts",
    "Udp.OutDatagrams": "udp_datagrams_sent",
    "Udp.InDatagrams": "udp_datagrams_received",
    "Udp6.OutDatagrams": "udp_datagrams_sent",
    "Udp6.InDatagrams": "udp_datagrams_received",
}


def interpret_evidence(raw: Mapping[str, Any]) -> tuple[dict[str, Any], str | None]:
    """The evidence of one end of one hop, and the reason if it is so incomplete that the trial must fail."""
    evidence, problem = dict(raw), None
    if moved := _interface_bytes(*evidence.pop("interface_counters", ("", ""))):
        evidence["interface_bytes"] = moved
    if "sockets" in raw:
        sockets = raw["sockets"]
        evidence |= _socket_paths(sockets, raw["path"]) | _kernel_traffic(sockets["before"], sockets["after"])
        if sum(evidence["sockets"].values()) < sockets["count"]:
            problem = "sock_diag does not list an SMC socket of this trial"
    warnings = [agent_messages.warning(message) for message in raw.get("warnings", ())]
    if "probe" in raw or "probe_error" in raw:
        doubt = _doubt_about_fast_path(raw.get("probe", {}), evidence.pop("probe_error", None))
        evidence["confirmed"] = doubt is None
        if doubt:
            cause = f"both ends accepted the fast path, but its use could not be confirmed: {doubt}"
            remedy = "Compare with fast_path = false. A firewall or antivirus filter forces the usual path."
            warnings.append({"cause": cause, "code": "fast_path_unconfirmed", "remedy": remedy})
    if warnings:
        evidence["warnings"] = warnings
    return dict(sorted(evidence.items())), problem


def _interface_bytes(before: str, after: str) -> dict[str, dict[str, int]]:
    """From two readings of /proc/net/dev. A counter that was reset or has wrapped gives a negative number."""

    def parse(text: str) -> dict[str, tuple[int, int]]:
        rows = (line.replace(":", " ").split() for line in text.splitlines())
        return {row[0]: (int(row[1]), int(row[9])) for row in rows if len(row) > 9 and row[1].isdecimal()}

    old = parse(before)
    return {
        name: {"received": received - old[name][0], "sent": sent - old[name][1]}
        for name, (received, sent) in sorted(parse(after).items())
        if old.get(name, (received, sent)) != (received, sent)
    }


def _socket_paths(raw: Mapping[str, Any], otherwise: str) -> dict[str, Any]:
    """`otherwise` is the path of a socket that is neither an rsocket nor an SMC socket."""
    found: dict[str, Any] = {}
    paths = Counter({"rsocket": raw["rsockets"]})
    paths[otherwise] += raw["count"] - raw["rsockets"] - len(raw["smc_inodes"])
    listed = smc_sockets(bytes.fromhex(raw["smc_diag"]))
    used = set()
    for socket in (listed[inode] for inode in raw["smc_inodes"] if inode in listed):
        paths[socket.path] += 1
        if socket.fallback:
            found["fallback"] = socket.fallback
        if socket.device:
            used.add(socket.device)
            found |= {"smc_send_buffer": socket.send_buffer, "smc_recv_buffer": socket.recv_buffer}
    return found | {
        "sockets": dict(sorted((+paths).items())),
        # One socket on another path spoils the figures of all.
        "path": next((path for path in _PATHS_WORST_FIRST if paths[path]), otherwise),
        "devices": _device_traffic(raw, used),
    }


def _device_traffic(raw: Mapping[str, Any], used: set[str]) -> dict[str, Any]:
    devices = rdma_devices(raw["device_files"])
    used = used or {device.name for device in devices if raw["interface"] in device.interfaces}
    before, after = rdma_counters(raw["before"]["files"]), rdma_counters(raw["after"]["files"])
    traffic = {}
    for device in devices:
        # Where sysfs does not tie an rsocket's address to a device, as with some bonds, any may serve it.
        if device.name in used or (not used and raw["rsockets"]):
            risen = _rise(before.get(device.name, Counter()), after.get(device.name, Counter()))
            moved = {name: value for name, value in risen.items() if value}
            traffic[device.name] = {"counters": moved, "software": device.software}
    return traffic


def _kernel_traffic(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "kernel_tcp_bytes": max(0, after["tcp_bytes"] - before["tcp_bytes"]),
        "namespace": _rise(_snmp(before["files"]), _snmp(after["files"])),
    }


def _snmp(files: Mapping[str, str]) -> Counter[str]:
    """Of the whole network namespace."""
    counters: Counter[str] = Counter()
    for name, value in counters_in({path.removeprefix("/proc/net/"): text for path, text in files.items()}):
        if name in _KERNEL_COUNTERS:
            counters[_KERNEL_COUNTERS[name]] += int(value)
    return counters


def _rise(before: Mapping[str, int], after: Mapping[str, int]) -> dict[str, int]:
    """A counter that went down was reset or has wrapped, and is left out."""
    names = sorted(before.keys() & after.keys())
    return {name: after[name] - before[name] for name in names if after[name] >= before[name]}


def _doubt_about_fast_path(probe: Mapping[str, int], error: str | None) -> str | None:
    """None if the probe shows Windows' loopback fast path at work."""
    if error is not None:
        return f"the probe failed ({agent_messages.failure(error)['reason']})"
    if probe["ip_packets_plain"] < probe["messages"]:
        return "this host's IP counters do not see loopback traffic on either path"
    if probe["ip_packets_fast_path"] >= probe["messages"] // 4:
        return "the IP layer counted the packets of a probe that had the option set"
    return None
