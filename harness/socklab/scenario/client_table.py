"""What is particular to [client]: which keys still act beside it, and what its command may name."""

from collections.abc import Iterable
from typing import Any

from socklab.errors import BadKeyError
from socklab.results import client_metrics
from socklab.results.metrics import Metric
from socklab.scenario.section import OptionalTable, RestOfCase
from socklab.scenario.variables import names_in
from socklab.settings.client import ClientSettings

_ACTING = (
    *("workload", "transport", "family", "port", "cpus"),
    *("duration", "profile", "repetitions", "slice", "stall_timeout"),
)
"""The keys that socklab itself honours for a client. The rest of the traffic is the client's own business."""
SERVER_KEYS = ("command", "address")
"""Those of a [server] that do not describe the requests of socklab's own sender."""


class _ClientTable(OptionalTable[ClientSettings]):
    def build(self, fields: dict[str, Any], case: RestOfCase) -> ClientSettings:
        if not fields["command"]:
            raise BadKeyError("client", "needs a command that runs it")
        return super().build(fields, case)

    def check(self, values: ClientSettings, case: RestOfCase) -> None:
        names = [key for each in values.printed for key in {each.metric.name, each.metric.column}]
        if twice := [name for name in names if names.count(name) > 1]:
            raise BadKeyError("client.metrics", f"two of them would be {twice[0]}; rename one")
        if case.server or _has_port(case):
            return
        first, port = ("proxy", "target_port") if case.proxy else ("client", "port")
        if port in names_in((case.proxy or values).command):
            raise BadKeyError(
                f"{first}.command",
                f"names {{{port}}}, but nothing listens there, because socklab's own receiver answers only "
                "its own sender; add a [server], or set port to that of a program on the receiver's host",
            )

    def roles_left(self, values: ClientSettings, key: str, roles: list[str]) -> list[str]:
        return roles if key in _ACTING else []

    def described(self, values: ClientSettings) -> str:
        return "a [client], which makes its own traffic"

    def further_columns(self, values: ClientSettings) -> dict[str, Any]:
        return {client_metrics.COLUMN: [client_metrics.declaration_of(it.metric) for it in values.printed]}


def _has_port(case: RestOfCase) -> bool:
    """One is also chosen for a `setup` that names it."""
    setups = (case.host_settings(role).setup for role in case.roles)
    return bool(case.view("sender")["port"]) or "port" in names_in(*setups)


def metrics_of(clients: Iterable[ClientSettings]) -> tuple[Metric, ...]:
    """Those of all the cases of a scenario. Raises BadKeyError unless they agree on what each name means."""
    found: dict[str, Metric] = {}
    for metric in (each.metric for client in clients for each in client.printed):
        if any(found.setdefault(key, metric) != metric for key in (metric.name, metric.column)):
            raise BadKeyError(
                "client.metrics",
                f"the cases disagree on `better` or on the kind of `unit` of {metric.name}, so they could "
                "not be compared; make them agree, or use two names",
            )
    return tuple(dict.fromkeys(found.values()))


CLIENT = _ClientTable("client", ClientSettings, "[clients.md](clients.md) explains it.")
