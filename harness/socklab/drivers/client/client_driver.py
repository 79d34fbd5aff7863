"""Drives the user's own client, by the protocol that native/agent/linux/client.hpp describes."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from socklab.builder import ResultBuilder
from socklab.checks.cpu_time import quota_reached
from socklab.drivers import events, tls
from socklab.drivers.agent import AgentDriver
from socklab.drivers.client import failed_requests
from socklab.drivers.client.output import Output, prints_a_metric, read_metrics
from socklab.drivers.driver import Context, Driver
from socklab.drivers.program import LEFT_RUNNING, Launch, ending, launch_of
from socklab.errors import HostError
from socklab.figures import client_rows
from socklab.hosts import Frame, Host
from socklab.hosts.access.process import last_words
from socklab.measurement.agent_result import AgentResult, ClientReport
from socklab.measurement.endpoints import Endpoint, Group
from socklab.results.findings import Finding, failed, unsupported
from socklab.results.trial import Row
from socklab.settings import Settings
from socklab.settings.host_and_link import Value
from socklab.settings.quantities import SECOND_NS, format_time

MOST_OUTPUT_MIB = 4
_STORED_CHARACTERS = 65536
"""Of each of its two streams."""


class ClientDriver(AgentDriver):
    """An agent on its host runs it, counts its CPU time, and ends whatever it leaves."""

    is_transparent = reports_warm_up = False

    def __init__(self, endpoint: Endpoint[Host], context: Context) -> None:
        super().__init__(endpoint, context)
        settings = endpoint.settings
        self._duration_ns = settings.duration_ns or 0
        self._timeout_ns = self._duration_ns + settings.stall_timeout_ns
        self._launch: Launch
        self._supplied: dict[str, Value] = {}
        self._metrics: Row = {}
        self._doubts: list[Finding] = []

    def check(self) -> Iterator[Finding]:
        """Like a server, it is pinned only to CPUs that the user lists."""
        if self.endpoint.settings.cpus == "auto":
            self.endpoint.settings.cpus = "none"
        if len(self.group.senders) > 1:
            yield unsupported("the metrics of several clients cannot be combined", "give one sender")

    def prepare(self, settings: Settings, server: Driver | None) -> None:
        assert server
        _, target = server.reached_from(self.endpoint)
        self._supplied = {"address": target["address"], "port": target["port"]}
        self._supplied["tls"] = bool(self.context.case.tls)
        for name, unit_ns in (("seconds", SECOND_NS), ("milliseconds", SECOND_NS // 1000)):
            self._supplied[name] = f"{Decimal(self._duration_ns) / unit_ns:f}"
        if files := tls.files_for(self.context.case, self.endpoint):
            self._send("hold", files=files)
        else:
            self._hand_over({})

    def _hand_over(self, paths: dict[str, str]) -> None:
        self._launch = launch_of(self.endpoint, self._supplied | paths)
        self._send(
            "client",
            **self._launch.keys,
            cpus=self.endpoint.cpus,
            timeout_ns=self._timeout_ns,
            heartbeat_ns=self._heartbeat_ns,
            most_bytes=MOST_OUTPUT_MIB << 20,
        )

    def read(self, message: Frame | HostError) -> events.Event | None:
        if isinstance(message, Frame) and message.head["type"] == "held":
            self._hand_over(message.head["paths"])
        event = super().read(message)
        if isinstance(event, events.Finished) and event.result:
            return self._ended(event.result)
        return event

    def add_figures(self, builder: ResultBuilder, groups: Sequence[Group[Host]]) -> None:
        figures, findings = client_rows.figures_of(self.group)
        figures.row |= self._metrics
        builder.add_figures(figures)
        builder.add(*self._doubts, *findings)
        builder.add_profile(self.group)
        for endpoint in self.group.endpoints:
            builder.add(*quota_reached(endpoint))

    def _ended(self, result: AgentResult) -> events.Finished:
        """The metrics are read first, since a number can look like a part of a secret."""
        report, scrub = result.head["client"], self.endpoint.secrets.scrub_output
        output = Output(report["stdout"], report["stderr"])
        stored = [scrub(text[-2 * _STORED_CHARACTERS :])[-_STORED_CHARACTERS:] for text in output]
        report["stdout"], report["stderr"] = stored
        report["command"] = self._launch.shown
        report["truncated"] = report["flooded"] or max(map(len, output)) > _STORED_CHARACTERS
        if report["stopped"] and not report["left_running"]:  # something else has failed
            return events.Finished(result, None)
        code, cause = "client_failed", self._what_went_wrong(report)
        assert self.context.case.client
        printed = self.context.case.client.printed
        if not cause:
            self._metrics, unread, self._doubts = read_metrics(printed, output, scrub)
            code, cause = "metric_unread", "; it ".join(unread)
        if not cause and not prints_a_metric(printed, output):
            cause = "gave none of its metrics (declare one that it always prints, and give that no default)"
        if not cause:
            code, cause = "client_failed", failed_requests.undeclared(printed, output.plain)
        if not cause:
            return events.Finished(result, None)
        said = last_words(stored[1].strip() or stored[0].strip())
        quoted = f"; its last output: {said}" if said else "; it printed nothing"
        return events.Finished(result, failed(code, f"the {self.endpoint} {cause}{quoted}"))

    def _what_went_wrong(self, report: ClientReport) -> str | None:
        if report["left_running"]:
            return LEFT_RUNNING
        if report["flooded"]:
            return f"printed more than the limit of {MOST_OUTPUT_MIB} MiB of output (make it quieter)"
        if report["timed_out"]:
            return (
                f"did not finish within {format_time(self._timeout_ns)}, and was killed (it has duration "
                "and stall_timeout together, so put {seconds} into its command or raise one of them)"
            )
        return None if report["status"] == 0 else ending(report["status"])
