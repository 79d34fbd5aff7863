"""What a run will do and where: checked before anything runs, and stored so that it can be resumed."""

import json
import os
import secrets
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from socklab.errors import InputError, StoreError
from socklab.hosts.link import LINK_HOSTS
from socklab.results.client_metrics import declaration_of
from socklab.results.manifest import CaseEntry, Manifest, Placement
from socklab.runner.host_changes import check_agreement
from socklab.runner.permission import require_secrets
from socklab.scenario import Case, Scenario
from socklab.scenario.budget import as_stored
from socklab.scenario.inventory import LOCAL, HostEntry, Inventory, load_inventory
from socklab.scenario.loading import Source, load_scenario
from socklab.scenario.writing import to_assignment, with_toml_types
from socklab.secrecy import take_out, without_names
from socklab.settings.patterns import MOST_EDGES_AT_ONCE, MOST_HOSTS, steps_of
from socklab.settings.quantities import SECOND_NS, parse_time
from socklab.store.folder import read_manifest
from socklab.trial import check_placement

SCENARIO_COPY = "scenario.toml"
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Request:
    """What the user asked for. Whatever is empty has a default, or comes from the run to resume."""

    source: Source
    settings: Mapping[str, Any] = field(repr=False)
    inventory: Inventory | PathLike | None
    senders: Sequence[str]
    receivers: Sequence[str]
    backend: str | None
    out: PathLike
    tags: Mapping[str, object]
    resume: PathLike | None
    allow: frozenset[str] = frozenset()
    proxy: str | None = None


@dataclass(frozen=True)
class Plan:
    request: Request
    scenario: Scenario
    inventory: Inventory
    senders: list[str]
    receivers: list[str]
    backend: str | None
    seed: int
    tags: dict[str, str]
    proxy: str | None = None

    @property
    def name(self) -> str:
        return str(self._hidden({"name": self.scenario.name})["name"] or self.scenario.cases()[0].workload)

    def _hidden(self, tables: Mapping[str, Any]) -> dict[str, Any]:
        return take_out(tables, self.scenario.cases()[0].secrets)[0]

    @property
    def host_names(self) -> list[str]:
        return list(
            dict.fromkeys([*self.senders, *self.receivers, *filter(None, [self.backend, self.proxy])])
        )

    def receivers_of(self, case: Case) -> list[str]:
        """A running server needs no host, so this machine is not drawn in just because it is the default."""
        stand_in = case.stand_in("receiver")
        running = stand_in and not stand_in.command and self.receivers == [LOCAL]
        return self.senders[:1] if running else self.receivers

    def backend_of(self, case: Case) -> str | None:
        """The backend's own host. Without one it shares the front tier's."""
        return self.backend if "backend" in case.roles and not case.value("backend.local") else None

    def steps_of(self, case: Case) -> list[list[tuple[str, str]]]:
        """The senders and receivers of each step of its pattern."""
        assert case.pattern
        return steps_of(case.pattern, self.senders, self.receivers)

    def seconds_of(self, case: Case) -> float | None:
        """The length of one trial, unless it ends by count."""
        if not (duration := case.value("duration")):
            return None
        steps = len(self.steps_of(case)) if case.pattern else 1
        return steps * (parse_time(duration) + parse_time(case.value("warmup"))) / SECOND_NS

    def manifest(self) -> Manifest:
        scenario, searching = self.scenario, self.scenario.search is not None
        keys = scenario.without_secrets()
        placement = Placement(senders=self.senders, receivers=self.receivers, backend=self.backend)
        if self.proxy:
            placement["proxy"] = self.proxy
        manifest: Manifest = {
            "description": keys.get("description"),
            "seed": self.seed,
            "tags": {key: self._hidden({"label": text})["label"] for key, text in self.tags.items()},
            "scenario": keys,
            "table": scenario.table,
            "plots": scenario.plots,
            # A search lists its probes as it makes them, and its budget is what it searches by.
            "cases": [] if searching else [describe(case) for case in scenario.cases()],
            "baseline": None if searching else scenario.cases()[0].baseline,
            "budget": {} if searching else scenario.budget or {},
            "placement": placement,
            "inventory": str(self.inventory.path) if self.inventory.path else None,
            "retries": [],
        }
        if declared := scenario.client_metrics:
            manifest["client_metrics"] = [*map(declaration_of, declared)]
        return manifest

    def command(self, folder: Path) -> str:
        """The command line that runs this again."""
        source, settings = self.request.source, self.request.settings
        if source is None or isinstance(source, Scenario):
            source, settings = folder / SCENARIO_COPY, {}
        words = ["socklab", "run", str(source)]
        words += ["--hosts", str(self.inventory.path)] if self.inventory.path else []
        for flag, names in (("--sender", self.senders), ("--receiver", self.receivers)):
            words += [word for name in names for word in (flag, name)] if names != [LOCAL] else []
        words += ["--backend", self.backend] if self.backend else []
        words += ["--proxy", self.proxy] if self.proxy else []
        for key, value in self._hidden(with_toml_types(settings)).items():
            words += ["--set", to_assignment(key, value)]
        return shlex.join(words)


def describe(case: Case) -> CaseEntry:
    """A case's entry in the manifest."""
    return {
        "case": case.name,
        "case_id": case.id,
        "label": case.label,
        "swept": case.swept,
        "reference": case.reference,
        "baseline": case.baseline,
    }


def make_plan(request: Request) -> Plan:
    """Raises InputError for whatever can be found without reaching a host."""
    plan = _fresh(request) if request.resume is None else _resumed(request, Path(request.resume))
    for name in plan.host_names:
        plan.inventory.host(name)
    cases = plan.scenario.cases()
    require_secrets(cases, resuming=request.resume is not None)
    if plan.backend and not any("backend" in case.roles for case in cases):
        raise InputError(
            f'backend host {plan.backend}: only the tiered workload has a backend; set workload = "tiered", '
            "or leave it out"
        )
    if plan.proxy and not any("proxy" in case.host_roles for case in cases):
        raise InputError(
            f"proxy host {plan.proxy}: no case has a proxy.command to run there; give one, or leave it out"
        )
    for case in cases:
        if case.pattern:
            _check_pattern(case, plan)
        else:
            check_placement(case, len(plan.senders), len(plan.receivers))
        if case.has_host_keys:
            _check_hosts_of(case, plan)
    return plan


def _check_pattern(case: Case, plan: Plan) -> None:
    about = f"case {case.name}: pattern {case.pattern}"
    if (hosts := len({*plan.senders, *plan.receivers})) > MOST_HOSTS:
        raise InputError(
            f"{about} covers at most {MOST_HOSTS} hosts, and there are {hosts:,}; name fewer with --sender "
            "and --receiver"
        )
    if plan.scenario.search:
        raise InputError(f"{about} cannot be searched; search one pair of hosts, or sweep the key instead")
    if not (steps := plan.steps_of(case)):
        raise InputError(
            f"{about} needs two hosts or more; give an inventory with --hosts, or name them with --sender "
            "and --receiver"
        )
    names: dict[HostEntry, str] = {}
    for name in dict.fromkeys([*plan.senders, *plan.receivers]):
        if not (entry := plan.inventory.host(name)).is_local and names.setdefault(entry, name) != name:
            raise InputError(
                f"{about} would take {names[entry]} and {name} for two hosts, but their entries are the same "
                f"({entry.route}); correct one in the inventory, or leave it out"
            )
    if (edges := max(map(len, steps))) > MOST_EDGES_AT_ONCE:
        raise InputError(
            f"{about} would have {edges:,} edges at once, and the limit is {MOST_EDGES_AT_ONCE:,}; name "
            'fewer hosts with --sender and --receiver, or set pattern = "permutation"'
        )


def _hosts_of_pattern(request: Request, inventory: Inventory) -> tuple[list[str], list[str]]:
    """Several hosts on one side alone talk among themselves, and a single one with the whole inventory."""
    spelled = {name.lower(): name for name in inventory.hosts}
    senders, receivers = (
        list(dict.fromkeys(spelled.get(name.strip().lower(), name) for name in side))
        for side in (request.senders, request.receivers)
    )
    named = senders or receivers
    rest = named if len(named) > 1 else [name for name in inventory.hosts if name not in named]
    if not named and request.backend:
        rest = [name for name in rest if name.lower() != request.backend.lower()]
    return senders or rest, receivers or rest


def _check_hosts_of(case: Case, plan: Plan) -> None:
    senders, receivers = plan.senders, plan.receivers_of(case)
    if case.link:
        if len(senders + receivers) > 2 or plan.host_names != [LOCAL]:
            raise InputError(
                f"case {case.name}: a private link runs on this machine, with one sender and one receiver; "
                "leave out the hosts, or set link = false"
            )
        senders, receivers = ([name] for name in LINK_HOSTS)
    backend = plan.backend_of(case)
    hosts = {"sender": senders, "receiver": receivers, "backend": [backend] if backend else receivers}
    hosts["proxy"] = [plan.proxy or receivers[0]]
    check_agreement(case, [(role, name.lower()) for role in case.host_roles for name in hosts[role]])


def _fresh(request: Request) -> Plan:
    scenario = load_scenario(request.source, request.settings)
    _check_out(Path(request.out))
    inventory = load_inventory(request.inventory)
    senders, receivers = list(request.senders), list(request.receivers)
    if any(case.pattern for case in scenario.cases()):
        senders, receivers = _hosts_of_pattern(request, inventory)
    return Plan(
        request,
        scenario,
        inventory,
        senders or [LOCAL],
        receivers or [LOCAL],
        request.backend,
        secrets.randbits(32) if scenario.seed is None else scenario.seed,
        {str(key): str(value) for key, value in request.tags.items()},
        request.proxy,
    )


def _resumed(request: Request, folder: Path) -> Plan:
    try:
        manifest = read_manifest(folder)
    except StoreError as problem:
        raise InputError(str(problem)) from None
    if manifest.get("imported"):
        raise InputError(f"{folder}: was imported from another tool, and cannot be resumed; start a new run")
    try:
        placement, seed = manifest["placement"], int(manifest["seed"])
        senders, receivers, backend = placement["senders"], placement["receivers"], placement["backend"]
        keys = dict(manifest["scenario"])
        if keys.get("budget"):
            keys["budget"] = as_stored(keys["budget"])
        scenario, tags = Scenario(**keys), dict(manifest["tags"])
    except (InputError, KeyError, TypeError, ValueError) as problem:
        raise InputError(f"{folder}: its manifest cannot be resumed ({problem}); start a new run") from None
    asked = load_scenario(request.source or scenario, request.settings)
    asked = asked if asked.name == scenario.name else load_scenario(asked, {"name": scenario.name})
    ids = {case["case"]: case.get("case_id") for case in manifest["cases"]}
    differing = {
        "scenario or settings": _content(asked) != _content(scenario),
        "bytes in a request_file or a trace": any(
            case.input_files and ids.get(case.name, case.id) != case.id for case in asked.cases()
        ),
        "senders": list(request.senders) not in ([], senders),
        "receivers": list(request.receivers) not in ([], receivers),
        "backend": request.backend not in (None, backend),
        "proxy": request.proxy not in (None, placement.get("proxy")),
        "tags": any(tags.get(key) != str(value) for key, value in request.tags.items()),
    }
    if what := next((what for what, differs in differing.items() if differs), None):
        raise InputError(
            f"{folder}: was started with other {what}, and a run cannot mix them; "
            f"give --resume alone, or start a new run"
        )
    inventory = load_inventory(request.inventory or _stored_inventory(manifest, folder))
    return Plan(request, asked, inventory, senders, receivers, backend, seed, tags, placement.get("proxy"))


def _stored_inventory(manifest: Manifest, folder: Path) -> str | None:
    """An inventory runs commands with no permission, so a stranger's run must not bring one along."""
    if not (stored := manifest.get("inventory")):
        return None
    path = Path(os.path.normpath(stored))
    follows_the_user = not path.is_absolute() or path.parts[1:2] in (("proc",), ("dev",))
    if follows_the_user or Path(os.path.realpath(stored)).is_relative_to(folder.resolve()):
        raise InputError(
            f"{folder}: brings its own inventory, {stored!r}, which can run commands; "
            "if you trust that file, name it with --hosts"
        )
    return stored


def _content(scenario: Scenario) -> str:
    # The copy that a run keeps has another file name, and so may have another default name.
    keys = {key: value for key, value in scenario.without_secrets().items() if value and key != "name"}
    return without_names(json.dumps(keys, sort_keys=True))


def _check_out(out: Path) -> None:
    nearest = next(path for path in (out, *out.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{out}: {nearest} is not a folder that you can write to; choose another with --out")
