"""The law that a socket option reads back as it was set."""

from collections.abc import Iterator

from socklab.checks.subjects import GroupTraffic
from socklab.results.findings import Finding, degraded

_ROUNDED = ("send_buffer", "recv_buffer", "busy_poll_ns")
_CAP_SYSCTL = {"send_buffer": "net.core.wmem_max", "recv_buffer": "net.core.rmem_max"}
_RDMA_SIZES = ("rdma_send_queue", "rdma_recv_queue", "rdma_inline")
_RDMA_REMEDY = "Ask for a size within the limits of librdmacm and the device (`ibv_devinfo -v`)."
_REMEDY = "Ask for a value that the kernel accepts; TCP keeps the two ECN bits of tos for itself."


def check_traffic(traffic: GroupTraffic) -> Iterator[Finding]:
    for endpoint in traffic.group.endpoints if traffic.complete else ():
        for name, option in endpoint.options.items():
            requested, effective = option["requested"], option["effective"]
            if option.get("capped"):
                yield degraded(
                    "buffer_capped",
                    f"{endpoint}: {name} was capped at {effective} B, of {requested} B asked for",
                    f"Raise {_CAP_SYSCTL[name]} on that host, or ask for less.",
                )
            elif requested not in (None, effective) and not _is_rounded(name, requested, effective):
                yield degraded(
                    "option_altered",
                    f"{endpoint}: {name} is {effective}, though {requested} was asked for",
                    _RDMA_REMEDY if name in _RDMA_SIZES else _REMEDY,
                )


def _is_rounded(name: str, requested: int, effective: int) -> bool:
    """A device rounds the room for inline data up."""
    return name in _ROUNDED or (name == "rdma_inline" and effective > requested)
