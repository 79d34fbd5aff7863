"""Known causes of the leading failure of a trial over rsockets, whose own errors say little."""

import errno
from collections.abc import Iterable, Iterator

from socklab.checks.subjects import GroupTraffic
from socklab.hosts.facts import RDMA_CORE_THAT_HANGS, rdma_core_release
from socklab.measurement.endpoints import Endpoint
from socklab.results.findings import Finding, hint

_SIGKILL = 9
_NOT_LOADED = ("preload_not_loaded", "preload_not_passed")


def check_traffic(traffic: GroupTraffic) -> Iterator[Finding]:
    users = [endpoint for endpoint in traffic.group.endpoints if _uses_rsockets(endpoint)]
    if not (users and traffic.failures):
        return
    failure = traffic.failures[0]
    if failure.details.get("errno") == errno.ENOMEM:
        yield hint(
            "rdma_locked_memory",
            "rsockets lock their buffers in memory",
            "Raise the locked-memory limit (`ulimit -Hl`, memlock in limits.conf), or use fewer flows "
            "or smaller buffers.",
        )
    elif failure.details.get("errno") == errno.ECONNREFUSED and any(
        endpoint.settings.transport == "tcp" for endpoint in users
    ):
        yield hint("preload_one_sided", "librspreload connects only to a peer that has it too")
    elif failure.code not in _NOT_LOADED and failure.details.get("signal") != _SIGKILL:
        yield from _old_library(users)


def _old_library(users: Iterable[Endpoint]) -> Iterator[Finding]:
    for endpoint in users:
        library = _librdmacm(endpoint)
        release = rdma_core_release(library)
        if release is not None and release <= RDMA_CORE_THAT_HANGS:
            yield hint(
                "rdma_library_hangs",
                f"{endpoint.host.name} has the librdmacm of rdma-core {release}, and "
                f"{RDMA_CORE_THAT_HANGS} is known to hang or crash with several connections",
                f"Use a newer rdma-core in place of {library}: name its librdmacm in rdma_library, or "
                "its librspreload in preload.",
            )
            return


def _uses_rsockets(endpoint: Endpoint) -> bool:
    return endpoint.settings.transport == "rsocket" or "librspreload" in (endpoint.settings.preload or "")


def _librdmacm(endpoint: Endpoint) -> str:
    """As well as it is known: an agent that hangs reports nothing."""
    if endpoint.settings.transport == "rsocket" and endpoint.result:
        return str(endpoint.result.head["evidence"]["library"])
    if "librspreload" in (preload := endpoint.settings.preload or "") and not preload.startswith("/usr/lib"):
        return ""  # it is not the system's, and may bring a librdmacm of its own
    return str(endpoint.settings.rdma_library or endpoint.host.facts.get("librdmacm") or "")
