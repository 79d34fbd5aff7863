"""What a run does about hosts that it loses: it waits for them, or goes on and takes them back later."""

from collections.abc import Callable
from typing import cast

from socklab.errors import HostError
from socklab.hosts import Host, roll_call, side_by_side
from socklab.hosts.attendance import Latecomers
from socklab.results.manifest import Retry, timestamp
from socklab.results.trial import Trial
from socklab.runner.host_readiness import Readiness, enough_hosts
from socklab.runner.plan import Plan
from socklab.runner.recovery import reconnect
from socklab.scenario import Case
from socklab.settings.quantities import SECOND_NS, parse_time
from socklab.store.writer import RunWriter


class HostLosses:
    def __init__(
        self,
        plan: Plan,
        readiness: Readiness,
        latecomers: Latecomers,
        writer: RunWriter,
        say: Callable[[str], None],
    ) -> None:
        self._readiness, self._latecomers, self._writer, self._say = readiness, latecomers, writer, say
        self._enough = enough_hosts(plan)
        self._patience_s = parse_time(plan.scenario.value("reconnect_timeout")) / SECOND_NS
        self._told_absent: set[Host] = set()

    def take_attendance(self, cases: list[Case]) -> None:
        """Call it before these are measured. Only a pattern gives a host up without waiting for it."""
        if any(case.pattern for case in cases):
            roll_call(self._readiness.present)
        self.tell_of_absent()
        for host in self._latecomers.admit(self._admit):
            self._told_absent.discard(host)
            self._say(f"Host {host.name} is back.")

    def tell_of_absent(self) -> None:
        for host in self._readiness.absent:
            if host not in self._told_absent:
                self._told_absent.add(host)
                self._say(f"The run goes on without {host.name}: {host.absent}")

    def spoiling(self, case: Case, failed: Trial) -> list[Host]:
        """The hosts whose loss has spoilt this trial. In a pattern, a host may cost only its own edges."""
        hosts = self._readiness.present
        if not case.pattern:
            alive: dict[Host, bool] = {}
            side_by_side(hosts, lambda host: alive.update({host: host.alive()}))
            return [host for host in hosts if not alive.get(host)]
        if any(each["code"] == "host_error" for each in failed.row["findings"]) and not failed.edges:
            return roll_call(hosts, suspects=hosts)
        return []

    def recover(self, lost: list[Host], spoilt: Trial) -> None:
        """Waits for those that are not absent yet. Raises HostError if the run cannot go on."""

        def record(host: str, error: str | None) -> None:
            self._record_retry(spoilt, host, error)
            self._say(f"Cannot reconnect yet: {error}" if error else f"Reconnected to {host}.")

        for host in lost:
            if host.absent:
                self._record_retry(spoilt, host.name, host.absent)
            else:
                self._say(f"Lost host {host.name} during {spoilt.row['case']}; reconnecting.")
        awaited = [host for host in lost if not host.absent]
        try:
            reconnect(awaited, self._patience_s, record)
        except HostError as error:
            self._do_without(awaited, error)
        self.tell_of_absent()

    def _do_without(self, awaited: list[Host], error: HostError) -> None:
        """`error` is that of the first host that stayed away."""
        if self._enough is None:
            raise error
        down = [host for host in awaited if not host.connected()]
        if not down or len(self._readiness.present) - len(down) < self._enough:
            raise error
        for host in down:
            host.give_up(error if len(down) == 1 else HostError("it did not come back"))
        self._readiness.present[0].reconnect()  # which retakes the locks that the attempts gave back

    def _admit(self, host: Host) -> None:
        self._readiness.prepare_latecomer(host)
        manifest = self._writer.manifest
        if host.name not in manifest["hosts"]:
            settings = self._readiness.network_settings_of(host)
            self._writer.update(
                hosts=manifest["hosts"] | {host.name: host.facts},
                kernels=manifest.get("kernels", {}) | {host.name: host.kernel_id},
                network_settings=manifest.get("network_settings", {}) | {host.name: settings},
            )

    def _record_retry(self, trial: Trial, host: str, error: str | None) -> None:
        disturbed = {key: trial.row.get(key) for key in ("case", "repetition", "reason", "sent", "received")}
        attempt = {"time": timestamp(), "host": host, "reconnected": error is None, "error": error}
        self._writer.update(retries=[*self._writer.manifest["retries"], cast(Retry, disturbed | attempt)])
