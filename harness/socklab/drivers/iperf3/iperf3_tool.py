"""iperf3 as the measuring program of a stream or a flood."""

from collections.abc import Iterator
from contextlib import suppress
from typing import ClassVar

from socklab.drivers.iperf3.documents import documents
from socklab.drivers.iperf3.json_report import Report, error_of, read_report, version_of
from socklab.drivers.iperf3.report_figures import figures
from socklab.drivers.measured import Measured, missed_rate
from socklab.drivers.tool import Job, ToolDriver
from socklab.results.findings import Finding, degraded, unsupported
from socklab.scenario import Case
from socklab.settings import Settings
from socklab.settings.quantities import SECOND_NS
from socklab.workloads.flood import Flood
from socklab.workloads.stream import Stream

_MOST_STREAMS = 128
_LARGEST_BLOCK = 1 << 20
_LONGEST_OMIT_S = 60
_SLOW_START_ROUND_TRIPS = 15
"""Doubling ten segments this often fills any window that Linux allows by default."""
_THREADED = (3, 16)
"""From this version on, both ends have a thread for each stream."""
_SHARED = ("flows", "send_buffer", "recv_buffer", "tos")


class Iperf3(ToolDriver):
    name = "iperf3"
    workloads: ClassVar = {
        Stream.name: (*_SHARED, "direction", "nodelay", "congestion", "zerocopy"),
        Flood.name: (*_SHARED, "rate"),
    }
    server_exits = True

    def unsupported_values(self, case: Case) -> Iterator[Finding]:
        sender, receiver = case.settings("sender"), case.settings("receiver")
        if (sender.duration_ns or 0) % SECOND_NS:
            yield unsupported("iperf3 measures only whole seconds", 'Set a duration such as "2s".')
        if not sender.auto_warmup and (sender.warmup_ns % SECOND_NS or _omit_s(sender) > _LONGEST_OMIT_S):
            reason = f"iperf3 warms up only for whole seconds, up to {_LONGEST_OMIT_S}"
            yield unsupported(reason, 'Set a warmup such as 0 or "1s", or leave it out.')
        if not 1 <= sender.flows <= _MOST_STREAMS:
            yield unsupported(f"iperf3 has from 1 to {_MOST_STREAMS} flows", "Set flows within that range.")
        if sender.size > _LARGEST_BLOCK:
            yield unsupported("iperf3 writes at most 1 MiB at a time", "Lower size.")
        if sender.rate and _stream_rate_bps(sender) < 1:
            yield unsupported("iperf3 cannot send less than 1 bit/s", "Raise rate.")
        for key in ("nodelay", "congestion", "tos"):
            if getattr(sender, key) != getattr(receiver, key):
                yield unsupported(f"iperf3 has one {key} for both ends", f"Set {key} for both roles alike.")
        buffers = {sender.send_buffer, receiver.recv_buffer}
        if len(buffers if _is_udp(sender) else buffers | {sender.recv_buffer, receiver.send_buffer}) > 1:
            remedy = "Set send_buffer and recv_buffer to the same size for both roles."
            yield unsupported("iperf3 has one size for all socket buffers", remedy)
        copies = {case.value(f"{role}.zerocopy") for role in case.roles} - {False}
        if copies and (copies != {"sendfile"} or sender.direction != "forward"):
            remedy = 'Set zerocopy = "sendfile" with direction = "forward", or leave it out.'
            yield unsupported("iperf3 avoids the copy only with sendfile in the client", remedy)

    def threads(self, role: str, settings: Settings, version: str) -> int:
        if version_of(version.removeprefix("iperf3")) < _THREADED:
            return 1
        return settings.flows * (2 if settings.direction == "both" else 1)

    def listens_on(self, settings: Settings) -> str:
        return "tcp"  # its control connection comes first

    def server(self, job: Job) -> list[str]:
        return [self.name, "-s", "-1", "-B", job.address, *_common(job)]

    def client(self, job: Job) -> list[str]:
        settings = job.sender
        values = {
            "-B": job.source or None,
            "-t": (settings.duration_ns or 0) // SECOND_NS,
            "-O": _omit_s(settings),
            "-l": settings.size,
            "-P": settings.flows,
            "-b": _stream_rate_bps(settings),
            "-w": settings.send_buffer,
            "-C": settings.congestion,
            "-S": settings.tos,
        }
        switches = {
            "-u": _is_udp(settings),
            "-N": settings.nodelay and not _is_udp(settings),
            "-R": settings.direction == "reverse",
            "--bidir": settings.direction == "both",
            "-Z": settings.zerocopy == "sendfile",
        }
        words = [word for flag, value in values.items() if value is not None for word in (flag, str(value))]
        return [self.name, "-c", job.address, *_common(job), *words, *(s for s, on in switches.items() if on)]

    def seconds(self, job: Job) -> float:
        """Each stream is connected after the one before it, which counts on a long link."""
        rtt_ns = job.case.link.rtt_ns if job.case.link else 0
        return ((job.sender.duration_ns or 0) + (10 + 4 * job.sender.flows) * rtt_ns) / 1e9 + _omit_s(
            job.sender
        )

    def most_output_bytes(self, job: Job) -> int:
        intervals = self.seconds(job) / _interval_s(job.sender) + 10
        return int((1 << 20) + intervals * job.sender.flows * 2048)

    def complaint(self, output: str) -> str | None:
        with suppress(ValueError):
            return next(filter(None, (error_of(each) for _, each in documents(output))), None)
        return None

    def measure(self, job: Job, client: str, server: str) -> Measured:
        reports = _report(client), _report(server)
        if reports[0].cookie != reports[1].cookie:
            raise ValueError("its server reported on the test of another client")
        measured, settings = figures(*reports), job.sender
        row = measured.trial.row
        row["warmed_ns"] = _omit_s(settings) * SECOND_NS or None
        if any(each.severity == "failed" for each in measured.findings):
            return measured
        if not row["elapsed_ns"]:
            raise ValueError("it does not say what arrived")
        if settings.rate:
            measured.findings += missed_rate(settings.rate, row["offered_per_s"], row["elapsed_ns"] / 1e9)
        if settings.congestion and (used := reports[0].congestion) not in (None, settings.congestion):
            reason = f"iperf3 used the congestion control {used}, and not {settings.congestion}"
            measured.findings.append(degraded("option_altered", reason, "Load or allow it on both hosts."))
        if settings.auto_warmup:
            measured.findings += _slow_start(job, reports)
        return measured


def _is_udp(settings: Settings) -> bool:
    return settings.transport == "udp"


def _omit_s(settings: Settings) -> int:
    return 1 if settings.auto_warmup else settings.warmup_ns // SECOND_NS


def _stream_rate_bps(settings: Settings) -> int:
    """iperf3's rate is that of each stream, and 0 is as fast as it can."""
    return round((settings.rate or 0) * 8 * settings.size / settings.flows)


def _interval_s(settings: Settings) -> float:
    """A hundredth of the duration as in our own series, within what iperf3 allows."""
    return min(max(round((settings.duration_ns or 0) / 1e11, 1), 0.1), 60)


def _common(job: Job) -> list[str]:
    return ["-p", str(job.port), "-J", "-i", f"{_interval_s(job.sender):g}"]


def _report(output: str) -> Report:
    for _, document in documents(output):
        if report := read_report(document):
            return report
    raise ValueError(f"it has no test, and begins with {output.strip()[:80]!r}")


def _slow_start(job: Job, reports: tuple[Report, Report]) -> Iterator[Finding]:
    """Our own warm-up would have grown to suit such a path. iperf3's least RTT includes the queue's delay."""
    if _is_udp(job.sender):
        return
    sampled = [each.least_rtt_us for report in reports for each in report.directions.values()]
    rtt_s = job.case.link.rtt_ns / 1e9 if job.case.link else min(filter(None, sampled), default=0) / 1e6
    if (needed_s := _SLOW_START_ROUND_TRIPS * rtt_s) > _omit_s(job.sender):
        yield degraded(
            "warmup_too_short",
            f"with a round trip of {rtt_s * 1e3:,.0f} ms, TCP may still have been in slow start after "
            "iperf3's warm-up of 1 s",
            f'Set warmup = "{int(needed_s) + 1}s".',
        )
