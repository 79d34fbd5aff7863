"""Whether the messages took the path asked for: MPTCP, rsockets, SMC-R and a preload can fall back."""

from collections.abc import Iterator

from socklab.checks.subjects import GroupTraffic
from socklab.figures.hops import HopEnd, all_ends
from socklab.figures.kernel_share import kernel_share
from socklab.measurement.tolerances import MOST
from socklab.results.findings import Finding, degraded, failed, warning

_RDMA_PATHS = ("rsocket", "smc-r")
_OWN_PATH = {"rsocket": "rsocket", "smc": "smc-r"}


def check_traffic(traffic: GroupTraffic) -> Iterator[Finding]:
    for end in all_ends(traffic.group):
        if end.evidence.get("connections", {}).get("tcp"):  # which may also be why the trial broke off
            yield _left_mptcp(end)
        elif traffic.complete:
            yield from _wrong_path(end)
        if end.proven:
            yield from _doubts(end)


def _wrong_path(end: HopEnd) -> Iterator[Finding]:
    taken, own = end.evidence["path"], _OWN_PATH.get(end.settings.transport)
    if not end.proven:
        if taken != (asked := "fast_path" if end.settings.fast_path else end.settings.transport):
            yield failed("wrong_path", f"{end.endpoint}: asked for {asked}, but the messages went by {taken}")
    elif taken not in ([own] if own else ["preload", *_RDMA_PATHS]):
        yield _fell_back(end)
    elif end.evidence.get("replaces_sockets") and (share := kernel_share(end) or 0) > MOST:
        yield degraded(
            "preload_bypassed",
            f"{end.endpoint}: the kernel carried {share:.0%} of the traffic, in spite of the preload",
            "See the library's own log and statistics for why it left these sockets to the kernel.",
        )


def _left_mptcp(end: HopEnd) -> Finding:
    connections = end.evidence["connections"]
    return failed(
        "mptcp_fallback",
        f"{end.endpoint}: asked for mptcp, but {connections['tcp']:,} of {sum(connections.values()):,} "
        "connections fell back to TCP",
        "Any server or proxy must use MPTCP too, and no firewall may strip TCP option 30. "
        "`nstat -z | grep MPTcpExt` on both hosts counts the causes.",
    )


def _fell_back(end: HopEnd) -> Finding:
    evidence, transport = end.evidence, end.settings.transport
    path, sockets = evidence["path"], evidence["sockets"]
    asked = transport if transport in _OWN_PATH else f"RDMA through {end.endpoint.settings.preload}"
    share = f"{sockets[path]} of {sum(sockets.values())}"
    reason = f"{end.endpoint}: asked for {asked}, but {share} sockets went by {path}"
    if "fallback" in evidence:
        reason += f": {evidence['fallback']}"
        remedy = (
            "SMC-R needs a RoCE device at both data addresses, and for RoCE v2 one enterprise id on both "
            "hosts: `smcr ueid add NAME`."
        )
    elif path == "smc-d":
        remedy = "Put the roles on two machines: the kernel prefers SMC-D wherever it can share memory."
    elif transport == "rsocket":
        remedy = f"Name rdma-core's librdmacm in rdma_library: {evidence['library']} gave ordinary sockets."
    else:
        remedy = (
            'Try transport = "rsocket", which says why a device cannot be opened, and see that '
            "librspreload's preload_config admits Python."
        )
    return failed("rdma_fallback", reason, remedy)


def _doubts(end: HopEnd) -> Iterator[Finding]:
    path, devices = end.evidence["path"], end.evidence["devices"]
    if path == "preload":
        share = kernel_share(end)
        seen = "an unknown share" if share is None else f"{share:.0%}"
        protocol = str(end.settings.transport).upper()
        yield warning(
            code="preload_unproven",
            cause=f"{end.endpoint}: {end.evidence['library']} cannot be asked which path it took; "
            f"the kernel's {protocol} saw {seen} of the traffic",
            remedy="Confirm the path with the library's own statistics.",
        )
    if path not in _RDMA_PATHS:
        return
    moved = [device for device in devices.values() if device["counters"]]
    if any(device["software"] for device in moved or devices.values()):
        yield warning(
            code="rdma_software_device",
            cause="the RDMA device is emulated in software, so the figures say nothing of hardware",
            remedy="Measure between hosts with RDMA adapters.",
        )
    if not moved:
        yield warning(
            code="rdma_counters_flat",
            cause=f"{end.endpoint}: the sockets are {path}, but no counter of an RDMA device moved",
            remedy="Some drivers count nothing, or nothing within one adapter: see the vendor's tools.",
        )
