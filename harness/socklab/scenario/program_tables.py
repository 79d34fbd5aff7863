"""What is particular to [server] and [proxy]: which traffic can reach them, and which keys still act."""

from typing import Any

from socklab.errors import BadKeyError
from socklab.scenario.client_table import SERVER_KEYS
from socklab.scenario.request_texts import check_requests
from socklab.scenario.section import OptionalTable, RestOfCase, Values
from socklab.settings.agents import RoleSettings
from socklab.settings.declaration import declared
from socklab.settings.programs import ProxySettings, ServerSettings
from socklab.settings.scopes import listed
from socklab.workloads import EVERY_WORKLOAD, WORKLOADS

_PER_ROLE = declared(RoleSettings)


class _ProgramTable(OptionalTable[Values]):
    """A program that socklab either starts or finds running."""

    def build(self, fields: dict[str, Any], case: RestOfCase) -> Values:
        if fields["command"] and fields["address"]:
            raise BadKeyError(
                f"{self.name}.address", f"names a running {self.name}, and command starts one; keep one"
            )
        if not (fields["command"] or fields["address"]):
            raise BadKeyError(
                self.name, "needs a command that starts it, or the address of one that is running"
            )
        return super().build(fields, case)

    def check(self, values: Values, case: RestOfCase) -> None:
        sender = case.view("sender")
        if sender["transport"] not in ("tcp", "udp", "mptcp"):
            raise BadKeyError(
                "transport", f"a {self.name} cannot be reached over {sender['transport']}; use tcp or udp"
            )
        for key in ("fast_path", "multicast", "timestamps"):
            if sender[key]:
                raise BadKeyError(
                    key, f"needs socklab's agents at both ends of one hop; drop it or the {self.name}"
                )


class _ServerTable(_ProgramTable[ServerSettings]):
    def build(self, fields: dict[str, Any], case: RestOfCase) -> ServerSettings:
        if case.has_client:  # which sends its own requests
            unset = {each.field(key): each.resolve(each.default) for key, each in self.settings.items()}
            return super().build(unset | {key: fields[key] for key in SERVER_KEYS}, case)
        server = super().build(fields, case)
        if not server.protocol:
            raise BadKeyError(
                "server", 'needs a protocol; add protocol = "echo", "http", "redis" or "framed"'
            )
        given = [key for key in ("request", "request_file", "requests") if fields[key]]
        if len(given) > 1:
            raise BadKeyError(f"server.{given[1]}", f"takes the place of server.{given[0]}; keep one")
        if server.requests and server.body is not None:
            raise BadKeyError("server.body", "belongs to server.request; give each of the requests its own")
        load = server.load
        if load and (load.count is None or bool(load.request) == bool(load.request_file)):
            raise BadKeyError("server.load", "needs a count, and either a request or a request_file")
        try:
            _ = server.framing
        except ValueError as problem:
            raise BadKeyError("server.frame", problem) from None
        return server

    def check(self, values: ServerSettings, case: RestOfCase) -> None:
        sender = case.view("sender")
        if not EVERY_WORKLOAD[sender["workload"]].takes_server:
            usable = listed([name for name, each in WORKLOADS.items() if each.takes_server])
            raise BadKeyError("server", f"{sender['workload']} needs socklab's own receiver; use {usable}")
        if values.protocol not in ("echo", None) and sender["transport"] == "udp":
            raise BadKeyError("transport", f"{values.protocol} runs over tcp; use that")
        super().check(values, case)
        check_requests(values, case)

    def roles_left(self, values: ServerSettings, key: str, roles: list[str]) -> list[str]:
        if key in ("size", "verify"):
            return roles if values.protocol == "echo" else []
        if key == "response_size" or (key == "port" and values.address):
            return []
        if key in _PER_ROLE and (values.address or key not in ("cpus", "threads")):
            return [role for role in roles if role != "receiver"]
        return roles

    def described(self, values: ServerSettings) -> str:
        which = "a running" if values.address else "this"
        return " ".join(filter(None, (which, values.protocol, "server")))


class _ProxyTable(_ProgramTable[ProxySettings]):
    keeps_idle_keys = True  # released ids hold the `cpus` of a running proxy

    def check(self, values: ProxySettings, case: RestOfCase) -> None:
        super().check(values, case)
        fixed = case.view("sender")["port"] or (case.server.address if case.server else case.has_client)
        if values.address and not fixed:
            raise BadKeyError(
                "proxy.address", "a running proxy has a fixed target; set port to that target's port"
            )


SERVER = _ServerTable("server", ServerSettings, "[servers.md](servers.md) explains it.")
PROXY = _ProxyTable("proxy", ProxySettings)
