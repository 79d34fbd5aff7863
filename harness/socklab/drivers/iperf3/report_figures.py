"""Our columns, from what one or both sides of an iperf3 test reported."""

from collections.abc import Iterator

from socklab.drivers.iperf3.json_report import Amount, Options, Report
from socklab.drivers.iperf3.one_direction import OneDirection
from socklab.drivers.iperf3.time_series import time_series
from socklab.drivers.measured import Measured
from socklab.measurement.traffic import fairness, quotient, sum_if_known
from socklab.results.findings import Finding, degraded, failed, warning
from socklab.results.trial import Columns, Row, Trial

_IDLE_TIME_LEFT_OUT = (3, 12)
"""Older servers divide their CPU time by a time that includes their wait for the client."""
_COUNTS = ("sent", "received", "bytes_sent", "bytes_received")
_BOTH_SIDES = "Import the files of both sides together, or use iperf3 -s -J with --get-server-output."


def figures(client: Report | None, server: Report | None) -> Measured:
    """At least one side must be given. If both are, they must be of the same test."""
    reports = [report for report in (client, server) if report]
    options = reports[0].options
    ways = [
        OneDirection(way, [each for each in reports if way in each.directions])
        for way in reports[0].directions
    ]
    row = _totals(ways, options.size) | (_of_datagrams(ways) if options.udp else _of_streams(ways))
    counts = {key: row[key] for key in _COUNTS}
    if errors := [report.error for report in reports if report.error]:
        return Measured(
            Trial(counts, series=_series(ways, options)), [failed("tool_failed", f"iperf3: {errors[0]}")]
        )
    if any(each.received and not each.received.bytes for each in ways):
        return Measured(Trial(counts), [failed("tool_failed", "iperf3 delivered nothing")])
    if client:
        row |= _cost("sender", client, ways, row)
    if server and server.is_at_least(*_IDLE_TIME_LEFT_OUT):
        row |= _cost("receiver", server, ways, row)
    trial = Trial(row, series=_series(ways, options))
    findings = [*_silent_tail(ways, options), *_duplicates(ways), *_capped_buffers(reports)]
    return Measured(trial, [*findings, *_warnings(ways, reports[0])])


def _series(ways: list[OneDirection], options: Options) -> Columns:
    """What a TCP sender writes does arrive, only a little later. What a UDP sender sends may not."""
    senders = [each.at_sender.intervals if each.at_sender else () for each in ways]
    if options.udp and not all(each.at_receiver for each in ways):
        return time_series(list(filter(None, senders)), [], options.size, sent=True)
    counted = [(each.at_receiver or each.views[0]).intervals for each in ways]
    return time_series(counted, [] if options.udp else senders, options.size, sent=False)


def _silent_tail(ways: list[OneDirection], options: Options) -> Iterator[Finding]:
    for each in ways:
        if each.sent and (unknown := each.silent_tail):
            sent = each.sent.bytes // options.size
            yield degraded(
                "delivery_stopped",
                f"{unknown:,} of {sent:,} datagrams neither arrived nor are in iperf3's count of loss",
                "Look for an outage near the end. On a long path, make the test longer.",
            )


def _duplicates(ways: list[OneDirection]) -> Iterator[Finding]:
    if extra := sum(each.duplicates for each in ways):
        yield degraded(
            "duplicates_hide_loss",
            f"at least {extra:,} datagrams arrived twice, and iperf3 lets each duplicate cancel a loss, "
            "so the loss is unknown and what was received is an upper bound",
            'Measure this path with tool = "socklab", which tells duplicates from other datagrams.',
        )


def _capped_buffers(reports: list[Report]) -> Iterator[Finding]:
    """Linux reports twice what it granted, and iperf3 compares that doubled size with the one asked for."""
    for report in reports:
        asked, side = report.options.buffer, "client" if report.is_client else "server"
        for sends in dict.fromkeys(direction.sends for direction in report.directions.values()):
            name, sysctl = ("send_buffer", "wmem_max") if sends else ("recv_buffer", "rmem_max")
            reported = report.buffers[0 if sends else 1]
            if report.system.startswith("Linux") and reported and reported // 2 < asked:
                yield degraded(
                    "buffer_capped",
                    f"the iperf3 {side}: {name} was capped at {reported // 2:.0f} B, of {asked} B asked for",
                    f"Raise net.core.{sysctl} on that host, or ask for less.",
                )


def _bytes(amount: Amount | None) -> int | None:
    return amount.bytes if amount else None


def _totals(ways: list[OneDirection], size: int) -> Row:
    sent = sum_if_known(each.bytes_sent for each in ways)
    received = sum_if_known(_bytes(each.received) for each in ways)
    bytes_per_s = sum_if_known(each.bytes_per_s(each.received) for each in ways)
    seconds = quotient(received, bytes_per_s)
    row: Row = {
        "sent": sent and sent // size,
        "bytes_sent": sent,
        "received": received and received // size,
        "bytes_received": received,
        "elapsed_ns": seconds and round(seconds * 1e9),
        "messages_per_s": quotient(bytes_per_s, size),
        "goodput_bps": bytes_per_s and 8 * bytes_per_s,
    }
    if len(ways) > 1 or not ways[0].options.udp:
        rates = {each.way: (rate := each.bytes_per_s(each.received)) and 8 * rate for each in ways}
        row |= {"forward_goodput_bps": rates.get("forward"), "reverse_goodput_bps": rates.get("reverse")}
    return row


def _of_streams(ways: list[OneDirection]) -> Row:
    """There is no `lost`: iperf3 stops reading at the end, when some bytes are still on their way."""
    flows = [next((view.flow_bytes for view in each.views if view.flow_bytes), ()) for each in ways]
    shares = [count for each in flows for count in each] if all(flows) else []
    again = (next((v.retransmits for v in each.views if v.retransmits is not None), None) for each in ways)
    return {
        "retransmits": sum_if_known(again),
        "fairness": fairness(shares),
    }


def _of_datagrams(ways: list[OneDirection]) -> Row:
    size = ways[0].options.size
    lost = sum_if_known(each.lost for each in ways)
    received = quotient(sum_if_known(_bytes(each.received) for each in ways), size)
    jitter_ms = sum_if_known(each.jitter_ms for each in ways)
    return {
        "lost": lost,
        "loss_ratio": quotient(lost, sum_if_known([lost, received])),
        "reordered": sum_if_known(
            each.at_receiver.reordered if each.at_receiver and not each.duplicates else None for each in ways
        ),
        "offered_per_s": quotient(sum_if_known(each.bytes_per_s(each.sent) for each in ways), size),
        "jitter_rfc3550_ns": jitter_ms and jitter_ms * 1e6 / len(ways),
    }


def _cost(role: str, report: Report, ways: list[OneDirection], row: Row) -> Row:
    """iperf3 gives the share of one CPU over the whole test, which is applied to the measured time."""
    own = next(iter(report.directions.values()))
    amount = own.sent if own.sends else own.received
    if not report.cpu_percent or not amount:
        return {}
    cpu_ns = report.cpu_percent / 100 * amount.seconds * 1e9
    floods = report.options.udp and len(ways) == 1 and own.sends
    handled = amount.bytes if floods else row["bytes_received"]
    per_byte_ns = quotient(cpu_ns, handled)
    return {
        f"{role}_cpu_ns": round(cpu_ns),
        f"{role}_cpu_per_byte_ns": per_byte_ns,
        f"{role}_cpu_per_message_ns": per_byte_ns and per_byte_ns * report.options.size,
    }


def _warnings(ways: list[OneDirection], report: Report) -> Iterator[Finding]:
    options = report.options
    if not all(each.received for each in ways):
        cause = "this side of the iperf3 test does not know how much arrived, so there is no goodput"
    elif not all(each.counted for each in ways):
        cause = (
            "this iperf3 client does not report what arrived, so goodput is what it sent less the gaps that "
            "the server saw; that is too high if the last datagrams were lost"
        )
    elif options.udp and any(each.lost is None and not each.duplicates for each in ways):
        cause = "this iperf3 client counts the loss of the omitted seconds too, so the loss is not known"
    elif not all(each.at_receiver for each in ways):
        cause = "iperf3's intervals are the sender's, so the time series shows what was sent"
        if options.udp:
            cause += ", and the jitter is only its last estimate"
        elif not report.is_at_least(3, 2):
            cause += "; this version also leaves the last bytes' delay out of the time, which raises goodput"
    else:
        return
    yield warning(code="one_side_only", cause=cause, remedy=_BOTH_SIDES)
