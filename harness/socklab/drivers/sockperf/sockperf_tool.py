"""sockperf as the measuring program of a ping-pong or of paced requests."""

import math
from collections.abc import Iterator
from typing import ClassVar

from socklab.drivers.measured import Measured
from socklab.drivers.sockperf import log
from socklab.drivers.sockperf.log_figures import figures, warmup_ns
from socklab.drivers.tool import Job, ToolDriver
from socklab.results.findings import Finding, degraded, unsupported, warning
from socklab.scenario import Case
from socklab.settings import Settings
from socklab.workloads.paced import Paced
from socklab.workloads.pingpong import PingPong

_LARGEST_MESSAGE = 65507
_MOST_ROUND_TRIPS_PER_S = 600_000
"""sockperf makes room for this many in a ping-pong."""
_MOST_LOGGED = 40_000_000
_LINE_BYTES = 64
_PAUSE_S = 2.5
"""It sleeps before it begins."""
_LOGGED_PER_S = 200_000
_MARGIN_S = 0.45
_SHARED = ("wait", "nodelay", "tos", "send_buffer", "recv_buffer", "max_samples")
# The log goes to a pipe, so that no file can be left behind. The pipe must be the shell's own, because
# another user's pipe or a socket cannot be opened by name. `tail` holds back the messages until the end.
_WITH_LOG = '{ "$@" --full-log /proc/self/fd/3 2>&1 | tail -c 65536; } 3>&1 | cat'


class Sockperf(ToolDriver):
    name = "sockperf"
    workloads: ClassVar = {PingPong.name: _SHARED, Paced.name: (*_SHARED, "rate")}
    server_exits = False

    def unsupported_values(self, case: Case) -> Iterator[Finding]:
        sender = case.settings("sender")
        if warmup_ns(sender) < log.WARMUP_NS:
            remedy = 'Set a warmup of at least "400ms", or leave it out.'
            yield unsupported("sockperf always warms up for 400 ms", remedy)
        if sender.size > _LARGEST_MESSAGE:
            yield unsupported(f"a message of sockperf has at most {_LARGEST_MESSAGE:,} B", "Lower size.")
        if sender.rate and abs(round(sender.rate) - sender.rate) > sender.rate / 1000:
            remedy = f'Set a rate such as "{math.ceil(sender.rate)}/s".'
            yield unsupported("sockperf sends a whole number of messages a second", remedy)
        if _most_logged(case, sender) > _MOST_LOGGED:
            reason = f"sockperf could log more than {_MOST_LOGGED:,} round trips, which it keeps in memory"
            yield unsupported(reason, "Lower duration, and raise repetitions instead.")
        for settings in map(case.settings, case.roles):
            if settings.wait not in ("block", "spin"):
                yield unsupported(f"sockperf has no wait like {settings.wait}", "Choose block or spin.")
            if settings.send_buffer != settings.recv_buffer:
                remedy = "Set send_buffer and recv_buffer to the same size."
                yield unsupported("sockperf has one size for both buffers of a socket", remedy)

    def unsupported_address(self, address: str) -> Iterator[Finding]:
        if ":" in address:
            yield unsupported("socklab runs sockperf only over IPv4", 'Set family = "ipv4".')

    def threads(self, role: str, settings: Settings, version: str) -> int:
        return 2 if settings.rate and role == "sender" else 1

    def server(self, job: Job) -> list[str]:
        return [self.name, "server", "-i", job.address, *_common(job, job.receiver)]

    def client(self, job: Job) -> list[str]:
        settings = job.sender
        mode = ["ping-pong"]
        if settings.rate:
            mode = ["under-load", "--mps", str(round(settings.rate)), "--reply-every", "1"]
        words = ["-i", job.address, "-m", str(settings.size), "-t", str(_run_s(job.case, settings))]
        words += ["--client_ip", job.source] if job.source else []
        return ["sh", "-c", _WITH_LOG, "sh", self.name, *mode, *words, "--full-rtt", *_common(job, settings)]

    def seconds(self, job: Job) -> float:
        return _PAUSE_S + _run_s(job.case, job.sender) + _most_logged(job.case, job.sender) / _LOGGED_PER_S

    def most_output_bytes(self, job: Job) -> int:
        return (1 << 20) + _most_logged(job.case, job.sender) * _LINE_BYTES

    def complaint(self, output: str) -> str | None:
        return log.complaint(output)

    def measure(self, job: Job, client: str, server: str) -> Measured:
        measured = figures(log.read_log(client), job.sender)
        if any("Failed setting receive or send socket buffer size" in each for each in (client, server)):
            reason = "the kernel granted sockperf a smaller buffer than was asked for"
            remedy = "Raise net.core.rmem_max and net.core.wmem_max."
            measured.findings.append(degraded("buffer_capped", reason, remedy))
        if job.sender.rate and job.sender_cpus < 2:
            cause = "sockperf's sending thread spins on the CPU of its receiving thread, which delays replies"
            remedy = "Give the sender two CPUs that the receiver does not use."
            measured.findings.append(warning(code="spinners_outnumber_cores", cause=cause, remedy=remedy))
        return measured


def _run_s(case: Case, settings: Settings) -> int:
    """Long enough for the log to reach past the measured time, after what sockperf leaves out of it."""
    wanted_ns = warmup_ns(settings) + (settings.duration_ns or 0) + log.COOLDOWN_NS
    gaps_s = 3 * ((case.link.rtt_ns / 1e9 if case.link else 0) + (1 / settings.rate if settings.rate else 0))
    return math.ceil(wanted_ns / 1e9 + gaps_s + _MARGIN_S)


def _most_logged(case: Case, settings: Settings) -> int:
    return math.ceil((settings.rate or _MOST_ROUND_TRIPS_PER_S) * _run_s(case, settings))


def _common(job: Job, settings: Settings) -> list[str]:
    words = ["-p", str(job.port)]
    if settings.transport == "tcp":
        words += ["--tcp"] if settings.nodelay else ["--tcp", "--tcp-avoid-nodelay"]
    words += ["--nonblocked"] if settings.wait == "spin" else []
    words += ["--tos", str(settings.tos)] if settings.tos else []
    return words + (["--buffer-size", str(settings.send_buffer)] if settings.send_buffer else [])
