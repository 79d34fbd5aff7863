"""Finds the settings of a case that a tool cannot honour. Whatever is not listed as honoured is refused."""

from collections.abc import Iterator, Mapping

from socklab.measurement.endpoints import Group
from socklab.results.findings import Finding, unsupported
from socklab.scenario import Case
from socklab.scenario.keys import AGENT_KEYS
from socklab.settings.scopes import listed

#: Every tool honours these, or the controller does so on its behalf.
_ALWAYS = (
    *("tool", "workload", "transport", "size", "family", "port", "cpus"),
    *("duration", "warmup", "repetitions", "slice", "stall_timeout"),
)
#: Giving one of these changes a trial even if the value is the default, which otherwise grows with the path.
_NEVER_NEUTRAL = ("timeout", "drain")
_TRANSPORTS = ("tcp", "udp")
_OTHER_PROGRAMS = ("server", "proxy")
_ELSE = 'or measure this case with tool = "socklab"'


def unsupported_settings(
    tool: str, workloads: Mapping[str, tuple[str, ...]], case: Case, group: Group
) -> Iterator[Finding]:
    """Take only the first: each check relies on those before it."""
    for table in _OTHER_PROGRAMS:
        if case.given.get(table) is not False and any(path.startswith(table) for path in case.given):
            yield unsupported(f"{tool} cannot use a [{table}]", f"Set {table} = false, {_ELSE}.")
    if case.workload not in workloads:
        usable = listed(list(workloads))
        yield unsupported(f"{tool} cannot run {case.workload}", f"Choose {usable}, {_ELSE}.")
    if (transport := case.value("transport")) not in _TRANSPORTS:
        usable = listed(_TRANSPORTS)
        yield unsupported(f"{tool} cannot run over {transport}", f"Choose {usable}, {_ELSE}.")
    if case.tls:
        yield unsupported(f"{tool} cannot speak TLS", f"Set tls = false, {_ELSE}.")
    if case.background:
        yield unsupported(f"{tool} cannot run beside a background", f"Set background = false, {_ELSE}.")
    if keys := _unhonoured(case, {*_ALWAYS, *workloads[case.workload]}):
        yield unsupported(f"{tool} cannot honour {listed(keys, 'and')}", f"Leave that out, {_ELSE}.")
    if len(group.senders) > 1 or len(group.receivers) > 1:
        yield unsupported(f"{tool} has one sender and one receiver", f"Give one host of each, {_ELSE}.")
    for host in (endpoint.host for endpoint in group.endpoints):
        if host.platform == "windows":
            reason = f"socklab cannot start {tool} on the Windows host {host.name}"
            yield unsupported(reason, f"Use a Linux host, {_ELSE}.")


def _unhonoured(case: Case, honoured: set[str]) -> list[str]:
    """The given keys that make a difference to a role, other than those that are honoured."""
    # Host settings, commands and the link are in place before any tool starts. The other tables are
    # switched off, or have been refused already.
    paths = list(case.agent_keys)
    plain = Case({path: case.given[path] for path in paths if _key(path, case) in honoured})
    found = []
    for path in paths:
        key = _key(path, case)
        if key in honoured or path in case.idle:
            continue
        if key not in AGENT_KEYS or key in _NEVER_NEUTRAL:
            found.append(path)
            continue
        column = key + AGENT_KEYS[key].kind.suffix
        roles = [role for role in case.roles if path in (key, f"{role}.{key}")]
        if any(case.resolved(role)[column] != plain.resolved(role)[column] for role in roles):
            found.append(path)
    return found


def _key(path: str, case: Case) -> str:
    owner, _, rest = path.partition(".")
    return rest if owner in case.roles else path
