"""The limits on texts hold after their variables are filled in, too."""

from collections.abc import Mapping

from socklab.scenario.table import BadKeyError
from socklab.scenario.variables import check_filled_length, with_secrets
from socklab.secrecy import Secrets
from socklab.settings.host import LONGEST_COMMAND, HostSettings, Value
from socklab.settings.programs import LONGEST_REQUEST, ProxySettings, ServerSettings


def check_filled_lengths(
    hosts: Mapping[str, HostSettings],
    server: ServerSettings | None,
    proxy: ProxySettings | None,
    secrets: Secrets,
) -> None:
    """`hosts` has the settings of each role. Raises BadKeyError."""
    commands = {"receiver": ("server", server), "proxy": ("proxy", proxy)}
    for role, asked in hosts.items():
        texts: dict[str, list[object]] = {"setup": [asked.setup], "teardown": [asked.teardown]}
        texts |= {f"env.{name}": [value] for name, value in asked.env.items()}
        table, program = commands.get(role, ("", None))
        texts |= {f"{table}.command": [program.command]} if program else {}
        _check(texts, asked.vars, LONGEST_COMMAND)
    if server:
        texts = {"server.request": [server.request], "server.body": [server.body]}
        texts |= {"server.headers": [*server.headers.values()], "server.on_connect": [*server.on_connect]}
        _check(texts, with_secrets(hosts["sender"].vars, secrets), LONGEST_REQUEST)


def _check(texts: Mapping[str, list[object]], values: Mapping[str, Value], limit: int) -> None:
    for key, each in texts.items() if values else ():
        try:
            check_filled_length(each, values, limit)
        except ValueError as problem:
            raise BadKeyError(key, problem) from None
