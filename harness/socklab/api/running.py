"""`socklab.run`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from socklab.api.runs import Run, load
from socklab.errors import InputError
from socklab.runner.execute import Runner
from socklab.runner.permission import read_permissions
from socklab.runner.plan import PathLike, Request, make_plan
from socklab.runner.progress import Progress, progress_for_screen
from socklab.scenario import Scenario
from socklab.scenario.loading import Source
from socklab.settings import ROLES


def run(
    scenario: Scenario | str | os.PathLike[str] | None = None,
    *,
    hosts: str | os.PathLike[str] | None = None,
    sender: str | Sequence[str] | Mapping[str, Any] | None = None,
    receiver: str | Sequence[str] | Mapping[str, Any] | None = None,
    backend: str | Mapping[str, Any] | None = None,
    proxy: str | bool | Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] = "results",
    tags: Mapping[str, object] | None = None,
    resume: str | os.PathLike[str] | None = None,
    progress: bool = True,
    allow: str | Iterable[str] = (),
    **settings: Any,
) -> Run:
    """Runs a scenario, stores it in a new folder inside `out`, and returns it.

    `scenario` is a path, a shipped name or a `Scenario`. Other keyword arguments fix scenario keys for every
    case, and make up the scenario if none is given. `hosts` is an inventory file. `sender`, `receiver`,
    `backend` and `proxy` name hosts (this machine by default); a dict there holds the role's settings
    instead. `resume` finishes an interrupted run. `allow` permits the scenario to change "settings" of hosts,
    or to run "commands".

    A failed trial or a broken budget is a result, not an exception: see `Run.trials` and `Run.require`.
    Raises InputError before anything runs, HostError for a host that cannot be reached or stays lost, and
    StoreError. After an error or KeyboardInterrupt, the finished trials are in the run's folder.
    """
    roles = {"sender": sender, "receiver": receiver, "backend": backend, "proxy": proxy}
    request = request_of(scenario, settings | roles, hosts, out, tags, resume, allow)
    return load(Runner(make_plan(request), progress_for_screen() if progress else Progress()).run())


def request_of(
    scenario: Source,
    arguments: Mapping[str, Any],
    hosts: PathLike | None,
    out: PathLike,
    tags: Mapping[str, object] | None,
    resume: PathLike | None,
    allow: str | Iterable[str],
) -> Request:
    """`arguments` are the hosts of the roles and the settings."""
    names, settings = hosts_by_role(arguments)
    return Request(
        scenario,
        settings,
        hosts,
        names["sender"],
        names["receiver"],
        next(iter(names["backend"]), None),
        out,
        tags or {},
        resume,
        read_permissions(allow),
        next(iter(names["proxy"]), None),
    )


def hosts_by_role(arguments: Mapping[str, Any]) -> tuple[dict[str, list[str]], dict[str, Any]]:
    """Splits keyword arguments into each role's hosts and the settings, with the roles' own among them."""
    names, settings = {}, dict(arguments)
    for role in (*ROLES, "proxy"):
        is_setting = isinstance(settings.get(role), Mapping | bool if role == "proxy" else Mapping)
        given = None if is_setting else settings.pop(role, None)
        listed = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
        if not all(isinstance(name, str) for name in listed) or (
            role in ("backend", "proxy") and len(listed) > 1
        ):
            raise InputError(
                f"{role}: {given!r} is not a host; give a name, or a dict of the role's settings"
            )
        names[role] = listed
    return names, settings
