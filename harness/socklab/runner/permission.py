"""What a scenario may do only with `--allow`. The permission never comes from a scenario or a stored run."""

import re
from collections.abc import Iterable, Iterator, Sequence

from socklab.errors import InputError
from socklab.scenario import Case
from socklab.scenario.case_settings import Assignment
from socklab.scenario.keys import AGENT_KEYS, AGENT_SECTIONS, key_at
from socklab.scenario.variables import fill_text
from socklab.secrecy.markers import MARKER, marker
from socklab.settings.declaration import Setting, entries
from socklab.settings.host_and_link import spelled
from socklab.settings.kinds import nearest, word
from socklab.settings.needs import PERMISSIONS, RUNS, SENDS, Use

_MOST_LISTED = 200
_MOST_SENT = 4096


def read_permissions(given: str | Iterable[str] | None) -> frozenset[str]:
    """Raises InputError for a word that is no permission."""
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given] if given else []
    names = {word(name) for entry in listed for name in str(entry).split(",")}
    if unknown := names - set(PERMISSIONS):
        raise InputError(f"allow: {min(unknown)!r} is not a permission; {nearest(min(unknown), PERMISSIONS)}")
    return frozenset(names)


def actions(cases: Sequence[Case]) -> dict[str, list[str]]:
    """For each permission that these cases need, what they would do with it."""
    found: dict[str, dict[str, None]] = {}
    for case in cases:
        for permission, action, secrets in _actions(case):
            found.setdefault(permission, {})[_visible(action)] = None
            for name in (name for name in secrets if not name.isdigit()):
                found.setdefault("commands", {})[
                    f"controller: read the secret {name} from the environment"
                ] = None
    return {permission: list(found[permission]) for permission in PERMISSIONS if permission in found}


def require_secrets(cases: Sequence[Case], *, resuming: bool) -> None:
    """Raises InputError for a secret that a case would use, and that has no value."""
    for case in cases:
        if not MARKER.search(str(case.given)):
            continue
        for name in (name for _, _, names in _actions(case) for name in names if name not in case.secrets):
            if not name.isdigit():
                raise InputError(
                    f"{marker(name)}: the environment variable {name} is not set, or is empty; set it"
                )
            remedy = (
                "give the scenario and each --set again, beside --resume"
                if resuming
                else "write {secret:NAME} in its place, and set the environment variable NAME"
            )
            raise InputError(
                f"{marker(name)} stands for a secret that was typed in, which a run does not store; {remedy}"
            )


def _actions(case: Case) -> Iterator[tuple[str, str, list[str]]]:
    """Each permission with its action, and the names or numbers of the secrets that this uses."""
    traffics = {"": case, "background ": case.background}
    traffics |= {f"flow {flow.label}, ": flow.case for flow in case.flows}
    for whose, traffic in ((whose, each) for whose, each in traffics.items() if each):
        for role, key, value in _assignments(traffic):
            if case.flows and (key.section in AGENT_SECTIONS) == (traffic is case):
                continue  # the agents are the flows', and the hosts are the case's
            who = whose + role
            # "run as server" and "send to the proxy" read better than the keys would.
            subject = key.owner if key.name in ("command", "address") else key.path
            for name, each in entries(subject, value):
                use = Use(name, each, case.link is not None, traffic.value("port"))
                for need in (need for need in key.setting.needs if need.when(use)):
                    text = fill_text(spelled(each), traffic.host_settings(role).vars)
                    action = need.action.format(key=name, value=_listed(text, key.setting, case))
                    yield need.permission, f"{who}: {action}", MARKER.findall(text)


def _listed(text: str, declaration: Setting, case: Case) -> str:
    if declaration.needs is SENDS and len(text) > _MOST_SENT:
        return f"{text[:_MOST_SENT]} (and {len(text) - _MOST_SENT:,} more characters)"
    # A scenario could dress a part of its command as a secret, to keep it out of this list.
    hidden = "".join(case.secrets.typed.get(name, "") for name in MARKER.findall(text))
    if declaration.needs is RUNS and re.search(r"[\s;&|$`<>(]", hidden):
        return f"{text} (a hidden part has characters that the shell may act on, so read it in the scenario)"
    return text


def _assignments(case: Case) -> Iterator[Assignment]:
    """Each value that can need a permission."""
    names = {key_at(path).name for path in case.agent_keys}
    for name, setting in AGENT_KEYS.items():
        for role in case.roles if setting.needs and name in names else ():
            yield Assignment(role, key_at(name), case.resolved(role)[setting.field(name)])
    yield from (each for each in case.assignments() if each.key.setting.needs)


def _visible(text: str) -> str:
    """Control characters could hide a part of a command from the person who decides on it."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def describe_actions(needed: dict[str, list[str]]) -> list[str]:
    lines = []
    for permission, each in needed.items():
        lines += [
            f"With --allow {permission}, this scenario will:",
            *(f"  {line}" for line in each[:_MOST_LISTED]),
        ]
        lines += [f"  and {len(each) - _MOST_LISTED:,} more"] if len(each) > _MOST_LISTED else []
    return lines


def require_permission(cases: Sequence[Case], allowed: frozenset[str]) -> None:
    if lacking := {name: each for name, each in actions(cases).items() if name not in allowed}:
        flags = " ".join(f"--allow {name}" for name in lacking)
        advice = (
            f"If you trust the scenario, add {flags}. In Python and in a nightly file that is "
            f"allow = {list(lacking)}, and in pytest it is --socklab-allow."
        )
        lead = "this scenario needs your permission, so nothing was changed or run."
        raise InputError("\n".join([lead, *describe_actions(lacking), advice]))
