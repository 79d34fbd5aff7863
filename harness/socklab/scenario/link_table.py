"""What is particular to [link]: the length of its queue, and what can run through it."""

from typing import Any

from socklab.errors import BadKeyError
from socklab.scenario.section import OptionalTable, RestOfCase
from socklab.settings.host_and_link import DEFAULT_LINK_MTU, LinkSettings
from socklab.settings.quantities import parse_time

_LEAST_DEFAULT_QUEUE_NS = 20_000_000
_MOST_HELD_BYTES = 1 << 30
_MOST_MTU = 65535
_ETHERNET_HEADER_BYTES = 14


class _LinkTable(OptionalTable[LinkSettings]):
    stores_defaults = True

    def build(self, fields: dict[str, Any], case: RestOfCase) -> LinkSettings:
        queue, rate_bps = fields.pop("queue_ns"), fields["rate_bps"]
        if 2 * fields["jitter_ns"] > fields["rtt_ns"]:
            raise BadKeyError(
                "link.jitter", "is more than half of link.rtt, so a delay could be negative; lower it"
            )
        if "link.queue" in case.given and not rate_bps:
            raise BadKeyError("link.queue", 'acts only with a rate; add one such as link.rate = "100 Mbit/s"')
        if queue is None:
            queue_ns = rate_bps and max(fields["rtt_ns"], _LEAST_DEFAULT_QUEUE_NS)
        elif isinstance(queue, str):
            queue_ns = parse_time(queue)
        else:
            _check_queue_size(queue, case)
            queue_ns = round(queue * 8e9 / rate_bps)
        emulated = any(path.startswith("link.") for path in case.given)
        link = LinkSettings(**fields, queue_ns=queue_ns, emulated=emulated)
        if link.held_bytes > _MOST_HELD_BYTES:
            raise BadKeyError(
                "link.rate", "would keep more than 1 GiB in the link; lower it, link.rtt or link.queue"
            )
        return link

    def check(self, values: LinkSettings, case: RestOfCase) -> None:
        if any(each and each.address for each in (case.server, case.proxy)):
            raise BadKeyError("link", "nothing that is running already can be reached from it; use a command")
        sender = case.view("sender")
        if sender["transport"] not in ("tcp", "udp") or sender["fast_path"]:
            path = "the fast path" if sender["fast_path"] else sender["transport"]
            raise BadKeyError("link", f"{path} would not use it; choose plain tcp or udp")
        if any((case.host_settings(role).mtu or 0) > _MOST_MTU for role in case.roles):
            raise BadKeyError("mtu", f"is too large for a private link; use at most {_MOST_MTU}")


def _check_queue_size(size: int, case: RestOfCase) -> None:
    mtu = max(case.host_settings(role).mtu or DEFAULT_LINK_MTU for role in ("sender", "receiver"))
    if size < (frame := mtu + _ETHERNET_HEADER_BYTES):
        packets = f', such as "{size * frame} B" for {size} full packets' if size else ""
        raise BadKeyError(
            "link.queue",
            f"{size} B is less than one frame of {frame} B, and a bare number counts bytes, not packets; "
            f"write a time or a larger size{packets}",
        )


LINK = _LinkTable("link", LinkSettings, "`link = true` alone is a plain veth pair.")
