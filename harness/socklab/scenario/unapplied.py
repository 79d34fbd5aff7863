"""Finds the keys that were given for a case, and do not act on it."""

from collections.abc import Iterator, Mapping

from socklab.scenario.build_table import BUILD
from socklab.scenario.case_settings import BACKGROUND, PROBES, CaseSettings
from socklab.scenario.client_table import SERVER_KEYS
from socklab.scenario.keys import AGENT_SECTIONS, HOSTS, key_at, spelled_in_names
from socklab.scenario.program_tables import SERVER
from socklab.scenario.resolve import view_of
from socklab.scenario.section import Given
from socklab.scenario.tls_table import TLS
from socklab.scenario.variables import names_in, why_unnamed
from socklab.settings import ROLES
from socklab.settings.builds import CONTROLLER
from socklab.settings.declaration import entries

_SET_ELSEWHERE = "Set it in a [[case]] where it acts, or exclude this combination."

_Unapplied = Iterator[tuple[str, tuple[str, str]]]
"""Each key with the cause and the remedy."""


def idle_keys(case: CaseSettings) -> dict[str, str]:
    """The given keys that cannot act, each with the reason."""
    idle = _idle_in_flows(case) if case.flows else dict(case.resolution.idle)
    for section in (HOSTS, *case.tables):
        asked = case.asked(section)
        for path in case.given_in(section):
            key = key_at(path)
            if key.owner in ROLES and key.owner not in case.roles:
                idle[path] = f"this workload has no {key.owner}"
            elif not key.setting.scope.holds(asked):
                idle[path] = f"it acts only {key.setting.scope.text}"
    if case.client:
        idle |= dict.fromkeys(_of_our_sender(case), "the client makes its own traffic")
        if not case.server and "receiver.cpus" in case.given:
            idle["receiver.cpus"] = "a client without a [server] has no receiver"
    if case.build and not case.uses_build:
        idle |= dict.fromkeys(case.given_in(BUILD), "no command, env or preload has {checkout}")
    if case.server and "receiver.threads" in case.given:
        idle["receiver.threads"] = "a server chooses its own threads; limit its CPUs with receiver.cpus"
    if case.background:
        of_load = {BACKGROUND + path: why for path, why in idle_keys(case.background).items()}
        idle |= {path: why for path, why in of_load.items() if path in case.given}
    elif case.given.get("background") is not False and not case.flows:
        why = f"a background runs only beside {' or '.join(PROBES)}"
        idle |= {path: why for path in case.given if path.startswith(BACKGROUND)}
    return idle


def _idle_in_flows(case: CaseSettings) -> dict[str, str]:
    """A key of the top level acts if it does so in any flow."""
    idle: dict[str, str] = {}
    for flow in case.flows:
        unused = flow.case.resolution.idle
        idle |= {flow.keys.prefix + path: why for path, why in unused.items() if path in flow.keys.own}
    for path in case.given:
        if key_at(path).section in AGENT_SECTIONS and not key_at(path).table:
            whys = [flow.case.resolution.idle.get(path) for flow in case.flows if path in flow.keys.inherited]
            if all(whys):
                idle[path] = next(filter(None, whys), "every flow has its own value")
    return idle


def _of_our_sender(case: CaseSettings) -> Iterator[str]:
    """A server's `protocol` is not among them, since it stays true of the server whoever calls it."""
    for path in case.given:
        key = key_at(path)
        if path == "workload" or (key.section is SERVER and key.name not in ("", "protocol", *SERVER_KEYS)):
            yield path
        if key.section is TLS and key.name not in ("", "server_name"):
            yield path


def warnings_of(case: CaseSettings, swept: Given, idle: Mapping[str, str]) -> list[dict[str, str]]:
    """Beyond the `idle` keys, these cover some for which a scenario is never refused."""
    unapplied = dict(_unused_host_keys(case, swept)) | dict(_swept_in_vain(case, swept))
    unapplied |= {path: (why, _SET_ELSEWHERE) for path, why in idle.items()}
    values = {path: spelled_in_names(path, case.given[path]) for path in unapplied}
    return [
        {
            "code": "setting_not_applied",
            "cause": f"{path} = {values[path]} was not applied to this case: {why}",
            "remedy": remedy,
        }
        for path, (why, remedy) in unapplied.items()
    ]


def _is_switched_off(case: CaseSettings, path: str) -> bool:
    key = key_at(path)
    return bool(key.name) and case.given.get(key.table) is False


def _swept_in_vain(case: CaseSettings, swept: Given) -> _Unapplied:
    """A table's fixed keys are what its switch is meant to set aside, but a swept one repeats a case."""
    for path in swept:
        if _is_switched_off(case, path) and case.value(path) != case.default(path):
            yield path, (f"it acts only with {key_at(path).table} = true", _SET_ELSEWHERE)


def _unused_host_keys(case: CaseSettings, swept: Given) -> _Unapplied:
    """Those that every role overrides, and variables that nothing names."""
    set_aside = names_in(*(value for path, value in case.given.items() if _is_switched_off(case, path)))
    for path in case.given_in(HOSTS):
        key = key_at(path)
        roles = [
            role
            for role in case.host_roles
            if role == key.owner or not (key.owner or f"{role}.{path}" in case.given)
        ]
        if not roles:
            yield path, ("every role that it would reach has its own value", _SET_ELSEWHERE)
        elif key.name == "vars":
            name, named = (
                key.entry(path),
                _variables_named(case, roles if key.owner else [*roles, CONTROLLER]),
            )
            if name not in named and (path in swept or name not in set_aside):
                defined = {each for role in roles for each in case.host_settings(role).vars}
                yield path, why_unnamed(name, named - defined)


def _variables_named(case: CaseSettings, roles: list[str]) -> set[str]:
    """In all the values that the `vars` of these roles are put into."""
    texts = [view_of(case.agent_keys, role)["preload"] for role in roles if role in case.roles]
    for role, key, value in case.assignments():
        if role in roles and key.setting.filled:
            texts += [text for _, text in entries(key.path, value)]
    return names_in(*texts)
