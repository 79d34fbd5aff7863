"""Whether the messages took the path that was asked for: rsockets, SMC-R and a preload can fall back."""

from collections.abc import Iterator

from socklab.checks.subjects import GroupTraffic
from socklab.figures.kernel_share import PathEvidence, kernel_share, path_evidence, proven_paths
from socklab.measurement.endpoints import Group
from socklab.measurement.tolerances import MOST
from socklab.results.findings import Finding, degraded, failed, warning

_RDMA_PATHS = ("rsocket", "smc-r")
_OWN_PATH = {"rsocket": "rsocket", "smc": "smc-r"}


def check_traffic(traffic: GroupTraffic) -> Iterator[Finding]:
    if traffic.complete:
        yield from _wrong_paths(traffic.group)
    yield from _doubts(traffic.group)


def _wrong_paths(group: Group) -> Iterator[Finding]:
    for end in path_evidence(group):
        asked = "fast_path" if end.hop.settings.fast_path else end.hop.settings.transport
        if not end.proven and (taken := end.evidence["path"]) != asked:
            yield failed("wrong_path", f"{end.endpoint}: asked for {asked}, but the messages went by {taken}")
    for end in proven_paths(group):
        own = _OWN_PATH.get(end.hop.settings.transport)
        if end.evidence["path"] not in ([own] if own else ["preload", *_RDMA_PATHS]):
            yield _fell_back(end)
        elif end.evidence.get("replaces_sockets") and (share := kernel_share(group, end) or 0) > MOST:
            yield degraded(
                "preload_bypassed",
                f"{end.endpoint}: the kernel carried {share:.0%} of the traffic, in spite of the preload",
                "See the library's own log and statistics for why it left these sockets to the kernel.",
            )


def _fell_back(end: PathEvidence) -> Finding:
    evidence, transport = end.evidence, end.hop.settings.transport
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


def _doubts(group: Group) -> Iterator[Finding]:
    for end in proven_paths(group):
        path, devices = end.evidence["path"], end.evidence["devices"]
        if path == "preload":
            share = kernel_share(group, end)
            seen = "an unknown share" if share is None else f"{share:.0%}"
            protocol = str(end.hop.settings.transport).upper()
            yield warning(
                code="preload_unproven",
                cause=f"{end.endpoint}: {end.evidence['library']} cannot be asked which path it took; "
                f"the kernel's {protocol} saw {seen} of the traffic",
                remedy="Confirm the path with the library's own statistics.",
            )
        if path not in _RDMA_PATHS:
            continue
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
