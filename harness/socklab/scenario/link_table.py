"""What is particular to [link]: its two directions, their queues, and what can run through it."""

from typing import Any

from socklab.errors import BadKeyError
from socklab.scenario.section import OptionalTable, RestOfCase
from socklab.settings.link import DEFAULT_LINK_MTU, REVERSE, REVERSE_KEYS, LinkSettings, WaySettings
from socklab.settings.quantities import format_share, parse_time
from socklab.settings.traces import read_trace

_LEAST_DEFAULT_QUEUE_NS = 20_000_000
_LEAST_DEFAULT_CODEL_QUEUE_NS = 500_000_000
"""CoDel lets a burst pass for 100 ms and then acts slowly, so a short queue would overflow first."""
_MOST_HELD_BYTES = 1 << 30
_MOST_MTU = 65535
_ETHERNET_HEADER_BYTES = 14


class _LinkTable(OptionalTable[LinkSettings]):
    stores_defaults = True

    def __init__(self) -> None:
        super().__init__("link", LinkSettings, "`link = true` alone is a plain veth pair.")
        self.settings = {"rtt": self.settings["rtt"], **self.settings, **REVERSE_KEYS}

    def build(self, fields: dict[str, Any], case: RestOfCase) -> LinkSettings:
        rtt_ns = fields.pop("rtt_ns")
        own = {name.removeprefix(REVERSE): fields.pop(name) for name in list(fields) if REVERSE in name}
        own = {name: value for name, value in own.items() if value is not None}
        displaced = dict.fromkeys(("rate_bps", "trace") if own.keys() & {"rate_bps", "trace"} else ())
        out = _way(fields, "link.", rtt_ns, case)
        back = _way(fields | displaced | own, f"link.{REVERSE}", rtt_ns, case)
        for path in ("link.queue", f"link.{REVERSE}queue"):
            if path in case.given and not back.mean_bps:
                raise BadKeyError(path, 'acts only with a rate; add one such as link.rate = "100 Mbit/s"')
        emulated = any(path.startswith("link.") for path in case.given)
        reverse = None if back == out else back
        link = LinkSettings(**vars(out), rtt_ns=rtt_ns, reverse=reverse, emulated=emulated)
        for prefix, way in zip(("link.", f"link.{REVERSE}"), link.ways, strict=True):
            if link.held_bytes(way) > _MOST_HELD_BYTES:
                raise BadKeyError(
                    prefix + ("trace" if way.trace else "rate"),
                    f"would keep more than 1 GiB in the link; lower it, link.rtt or {prefix}queue",
                )
        return link

    def field_of(self, values: LinkSettings, key: str) -> Any:
        way = values.reverse if key in REVERSE_KEYS else values
        return way and getattr(way, self.settings[key].field(key.removeprefix(REVERSE)))

    def check(self, values: LinkSettings, case: RestOfCase) -> None:
        if any(each and each.address for each in (case.server, case.proxy)):
            raise BadKeyError("link", "nothing that is running already can be reached from it; use a command")
        sender = case.view("sender")
        if sender["transport"] not in ("tcp", "udp", "mptcp") or sender["fast_path"]:
            path = "the fast path" if sender["fast_path"] else sender["transport"]
            raise BadKeyError("link", f"{path} would not use it; choose plain tcp or udp")
        if any((case.host_settings(role).mtu or 0) > _MOST_MTU for role in case.roles):
            raise BadKeyError("mtu", f"is too large for a private link; use at most {_MOST_MTU}")


def _way(fields: dict[str, Any], prefix: str, rtt_ns: int, case: RestOfCase) -> WaySettings:
    """`prefix` begins the names of its keys."""
    way, queue = WaySettings(**fields), fields["queue_ns"]
    if 2 * way.jitter_ns > rtt_ns:
        raise BadKeyError(
            f"{prefix}jitter", "is more than half of link.rtt, so a delay could be negative; lower it"
        )
    if way.loss_burst and (most := way.loss_burst / (way.loss_burst + 1)) < way.loss < 1:
        raise BadKeyError(
            f"{prefix}loss_burst",
            f"bursts this short can lose at most {format_share(round(most, 3))} of the packets; "
            f"raise it, or lower {prefix}loss",
        )
    if way.trace:
        if way.rate_bps:
            raise BadKeyError(f"{prefix}trace", f"and {prefix}rate both give the rate; keep one")
        try:
            way.rates = read_trace(way.trace)
        except ValueError as problem:
            raise BadKeyError(f"{prefix}trace", problem) from None
    if not way.mean_bps:
        way.queue_ns = None
    elif queue is None:
        way.queue_ns = max(
            rtt_ns, _LEAST_DEFAULT_QUEUE_NS if way.aqm == "fifo" else _LEAST_DEFAULT_CODEL_QUEUE_NS
        )
    elif isinstance(queue, str):
        way.queue_ns = parse_time(queue)
    else:
        _check_queue_size(f"{prefix}queue" if f"{prefix}queue" in case.given else "link.queue", queue, case)
        way.queue_ns = round(queue * 8e9 / way.mean_bps)
    return way


def _check_queue_size(path: str, size: int, case: RestOfCase) -> None:
    mtu = max(case.host_settings(role).mtu or DEFAULT_LINK_MTU for role in ("sender", "receiver"))
    if size < (frame := mtu + _ETHERNET_HEADER_BYTES):
        packets = f', such as "{size * frame} B" for {size} full packets' if size else ""
        raise BadKeyError(
            path,
            f"{size} B is less than one frame of {frame} B, and a bare number counts bytes, not packets; "
            f"write a time or a larger size{packets}",
        )


LINK = _LinkTable()
