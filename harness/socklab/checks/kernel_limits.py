"""Settings that the kernel accepted, but that its limits or its age kept from acting in full."""

from collections.abc import Iterator

from socklab.checks.subjects import GroupTraffic
from socklab.measurement.endpoints import Endpoint
from socklab.measurement.tolerances import MATERIAL
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.findings import Finding, degraded, warning
from socklab.workloads import workload_of

_NOTIFICATION_BYTES = 1280
"""No less than the option memory that one zero-copy send takes, which is that of an empty sk_buff."""


def check_traffic(traffic: GroupTraffic) -> Iterator[Finding]:
    for endpoint in traffic.group.endpoints:
        if traffic.complete:
            yield from _zerocopy_limited(endpoint, traffic.row)
            if inactive := _why_no_busy_poll(endpoint):
                cause, remedy = inactive
                yield degraded("busy_poll_inactive", f"{endpoint}: busy_poll was set, but {cause}", remedy)
        if traffic.is_measured:
            yield from _multishot_missing(endpoint)


def _multishot_missing(endpoint: Endpoint) -> Iterator[Finding]:
    if endpoint.result is None or endpoint.host.facts.get("uring_multishot") is not False:
        return
    if (
        endpoint.settings.multishot is None
        and endpoint.result.threads[0]["features"].get("polled_receive") is False
    ):
        yield warning(
            code="multishot_missing",
            cause=f"{endpoint}: the kernel has no multishot receive, so a receive was posted for "
            "each completion",
            remedy="Use Linux 6.0 or newer, or set multishot = false to run the same way on every host.",
        )


def _zerocopy_limited(endpoint: Endpoint, row: TrafficRow) -> Iterator[Finding]:
    if endpoint.result is None or not row["elapsed_ns"]:
        return
    worst = max(
        (t["counters"] for t in endpoint.result.threads), key=lambda it: it.get("zerocopy_wait_ns", 0)
    )
    share = min(1.0, worst.get("zerocopy_wait_ns", 0) / row["elapsed_ns"])
    if share < MATERIAL:
        return
    # MSG_ZEROCOPY gives the same error for both limits. io_uring takes no option memory.
    option_bytes = worst.get("zerocopy_option_bytes")
    optmem, locked = (endpoint.host.facts.get(key) for key in ("net.core.optmem_max", "limit_locked_bytes"))
    limit = "the locked-memory limit (ulimit -l)"
    if option_bytes is not None and optmem is None:
        limit = f"net.core.optmem_max or {limit}"
    elif option_bytes is not None and optmem is not None and option_bytes + _NOTIFICATION_BYTES > optmem:
        limit = f"net.core.optmem_max ({optmem} B)"
    elif locked is not None:
        limit = f"the locked-memory limit (ulimit -l; its hard limit is {locked} B)"
    yield degraded(
        "zerocopy_limited",
        f"{endpoint}: zero-copy sends waited {share:.0%} of the time, because they had reached {limit}",
        "Raise that limit on that host, or set zerocopy = false.",
    )


def _why_no_busy_poll(endpoint: Endpoint) -> tuple[str, str] | None:
    """SO_BUSY_POLL acts in a receive call. A thread that waits in poll, epoll or io_uring needs more."""
    settings = endpoint.settings
    if endpoint.result is None or endpoint.host.platform != "linux" or not settings.busy_poll_ns:
        return None
    if not workload_of(endpoint).keeps_connections:
        return _sysctl_differs(endpoint, "poll")
    waiting = [
        t["features"] for t in endpoint.result.threads if _waits_outside_receive(endpoint, t["features"])
    ]
    if not waiting:
        return None
    if settings.wait == "spin" and not settings.sqpoll:
        return "epoll and io_uring do not busy poll in a call that must not wait", 'Set wait = "block".'
    if all(features["busy_poll_in_wait"] for features in waiting):
        return None
    if settings.engine == "uring":
        return "this kernel's io_uring cannot busy poll", 'Use Linux 6.9 or newer, or engine = "socket".'
    return _sysctl_differs(endpoint, "before Linux 6.9, epoll")


def _waits_outside_receive(endpoint: Endpoint, features: dict[str, bool]) -> bool:
    if "busy_poll_in_wait" not in features:  # a worker, which has no socket
        return False
    if endpoint.settings.engine == "uring":
        return not features["polled_receive"]
    # With one flow a thread waits in the receive call, unless it must also wake to send on time.
    workload = workload_of(endpoint)
    paces = endpoint.role == "sender" and workload.open_loop and not workload.one_way
    timed = paces and endpoint.settings.wait != "spin"
    return features["waits_in_epoll"] or timed


def _sysctl_differs(endpoint: Endpoint, call: str) -> tuple[str, str] | None:
    asked_us, host_us = (
        -(-(endpoint.settings.busy_poll_ns or 0) // 1000),
        endpoint.host.facts.get("net.core.busy_poll"),
    )
    if host_us == asked_us:
        return None
    value = "not visible in this network namespace" if host_us is None else f"{host_us} us"
    return (
        f"{call} busy polls only for as long as net.core.busy_poll says, which is {value}",
        f"Run `sysctl -w net.core.busy_poll={asked_us}` on that host.",
    )
