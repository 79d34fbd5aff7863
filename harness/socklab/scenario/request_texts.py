"""What a case sends to its [server], with variables and secrets filled in. Never show or store it."""

import functools
from dataclasses import replace

from socklab.errors import BadKeyError
from socklab.scenario.section import RestOfCase
from socklab.scenario.variables import fill_text, names_in, with_secrets
from socklab.secrecy import PASSWORD, Secrets
from socklab.settings import requests
from socklab.settings.host_and_link import spelled
from socklab.settings.programs import ServerSettings


def measured_request(server: ServerSettings, case: RestOfCase, *, keep_alive: bool) -> str:
    """Empty for an echo server, which gets socklab's own messages."""
    return _text("server.request", _as_typed(server, case.secrets), case, keep_alive=keep_alive)


def first_requests(server: ServerSettings, case: RestOfCase) -> list[str]:
    """What each connection sends before it is measured."""
    server = _as_typed(server, case.secrets)
    if case.secrets and not _hands_out_password(case):
        server.on_connect = [text for text in server.on_connect if PASSWORD not in names_in(text)]
    each_request = requests.on_connect_servers(server)
    return [_text("server.on_connect", each, case, keep_alive=True) for each in each_request]


def _hands_out_password(case: RestOfCase) -> bool:
    """It does not if `--set` has put a running server in the place of the one that would get it."""
    texts = [each.command for each in (case.server, case.proxy) if each]
    for asked in map(case.host_settings, case.host_roles):
        texts += [asked.setup, *map(str, asked.env.values()), *map(str, asked.vars.values())]
    return PASSWORD in names_in(*texts) or PASSWORD in case.host_settings("sender").vars


def _as_typed(server: ServerSettings, secrets: Secrets) -> ServerSettings:
    """With the secrets that were typed into its requests back in their places."""
    return replace(
        server,
        request=server.request and secrets.restore(server.request),
        body=server.body and secrets.restore(server.body),
        headers={name: secrets.restore(spelled(value)) for name, value in server.headers.items()},
        on_connect=list(map(secrets.restore, server.on_connect)),
    )


def _text(key: str, server: ServerSettings, case: RestOfCase, *, keep_alive: bool) -> str:
    fill = functools.partial(fill_text, values=with_secrets(case.host_settings("sender").vars, case.secrets))
    try:
        if server.protocol == "http":
            return requests.http_request(
                server, fill, host=server.address or "localhost", keep_alive=keep_alive
            )
        return requests.redis_request(server, fill) if server.protocol == "redis" else ""
    except ValueError as problem:
        raise BadKeyError(key, problem) from None
