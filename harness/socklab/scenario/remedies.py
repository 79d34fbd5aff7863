"""What to tell a user whose key cannot act: the way to do what it was probably meant to do."""

from collections.abc import Iterator

from socklab.errors import InputError
from socklab.scenario.case import Case
from socklab.settings.scopes import listed
from socklab.workloads import EVERY_WORKLOAD, WORKLOADS

_SMALL_CHANGES: dict[str, tuple[str, ...]] = {
    "wait": ("hybrid",),
    "engine": ("socket", "uring", "rio"),
    "transport": ("tcp", "udp", "rsocket"),
    "server.protocol": ("http", "redis", "framed", "echo"),
    "workload": tuple(WORKLOADS),
}
"""The values that other keys depend on, with the smallest change first."""

_WITH_A_SERVER = {
    "size": "the request has its own size, so change server.request or server.body",
    "response_size": "the server chooses its reply, so ask for another with server.request",
    "port": "put the port into server.address",
}


def remedy(case: Case, path: str) -> str:
    """For one of the case's idle keys."""
    if path.startswith("background.") and case.background:
        return f"in [background], {remedy(case.background, path.removeprefix('background.'))}"
    for flow in case.flows:
        if path.startswith(flow.keys.prefix):
            return f"in that flow, {remedy(flow.case, path.removeprefix(flow.keys.prefix))}"
    key = path.rpartition(".")[2]
    if path.startswith("build"):
        return 'start what was built, as in command = "{checkout}/server {port}"'
    if case.client:
        return "remove it, or give the client's command an option to that effect"
    if case.server and key in _WITH_A_SERVER and path == key:
        return _WITH_A_SERVER[key]
    if instead := EVERY_WORKLOAD[case.workload].instead.get(key):
        return instead
    return f"{way}, or remove it" if (way := next(_ways(case, path), None)) else "remove it"


def _ways(case: Case, path: str) -> Iterator[str]:
    """Tries each change on the case, so that only one that works is named."""
    owner, _, key = path.rpartition(".")
    if owner in case.roles:
        for role in case.roles:
            moved = {f"{role}.{key}" if each == path else each: value for each, value in case.given.items()}
            if f"{role}.{key}" not in case.given and _acts(Case(moved), f"{role}.{key}"):
                yield f"write {role}.{key}"
    for other, values in _SMALL_CHANGES.items():
        if other == "server.protocol" and not case.server:
            continue
        if working := [f'"{each}"' for each in values if _acts(Case({**case.given, other: each}), path)]:
            yield f"set {other} = {listed(working)}"


def _acts(case: Case, path: str) -> bool:
    try:
        case.check()
    except InputError:
        return False
    return path not in case.idle
