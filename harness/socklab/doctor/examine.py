"""Connects to the hosts, and runs the checks of each host and of each path between two hosts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from socklab.doctor.checks import Check, Section, check_host, put_back
from socklab.doctor.machine import check_machine
from socklab.doctor.profiling import check_profiling
from socklab.doctor.rdma import check_rdma
from socklab.doctor.traffic import send_test_traffic
from socklab.errors import HostError, InputError
from socklab.hosts import Host, side_by_side
from socklab.hosts.connecting import closing_all, connect_all
from socklab.scenario.inventory import LOCAL, Inventory, load_inventory


def examine(
    names: Sequence[str],
    inventory_file: str | None,
    *,
    selftest: bool,
    say: Callable[[str], None],
    port: int = 0,
) -> list[Section]:
    """Returns a section for each host, and then one for each path. `say` receives progress messages.

    Between hosts, receivers listen on `port`. With 0 they take a free one.
    """
    inventory = load_inventory(inventory_file)
    names = list(dict.fromkeys(names or inventory.hosts or [LOCAL]))
    paths = _paths_to_check(names, inventory)
    if port and not paths:
        raise InputError("--port applies to the path between two hosts; name a remote host, or leave it out")
    all_names = dict.fromkeys([*names, *(name for path in paths for name in path)])
    hosts = {name: Host(name, inventory, traceless=True) for name in all_names}
    with closing_all(hosts.values()):
        failures = connect_all(hosts.values())
        sections = _host_sections([hosts[name] for name in names], failures)
        unusable = {*failures, *(name for name, section in sections.items() if section.failed)}
        # A first host that is down must not keep the paths between the others from being checked.
        paths = _paths_to_check(sorted(names, key=unusable.__contains__), inventory)
        between = [Section(path) for path in paths if not unusable & {*path}]
        within = [section for name, section in sections.items() if selftest and name not in unusable]
        send_test_traffic([*within, *between], hosts, selftest, port, say)
    for section in between:
        if section.hosts[0] not in names:
            section.checks = list(map(_blocked_path_as_warning, section.checks))
    return [*sections.values(), *between]


def _paths_to_check(names: list[str], inventory: Inventory) -> list[tuple[str, str]]:
    """Those of the inventory's pairs, or else those from the first host to each of the others."""
    if len(names) == 1:
        return [] if inventory.host(names[0]).is_local else [(LOCAL, names[0])]
    hops = [hop for pair in inventory.pairs for hop in (pair[:2], pair[1:])]
    paired = [(start, end) for start, end in hops if start in names and end in names and end and start != end]
    return list(dict.fromkeys(paired)) or [(names[0], name) for name in names[1:]]


def _blocked_path_as_warning(check: Check) -> Check:
    """For a path from this machine that the user did not name. This machine may be off the data network."""
    blocked = check.status == "failed" and check.name.endswith((" path", "packet size"))
    return check._replace(status="warning") if blocked else check


def _host_sections(hosts: list[Host], failures: dict[str, HostError]) -> dict[str, Section]:
    sections = {host.name: Section((host.name,)) for host in hosts}
    reached = [host for host in hosts if host.name not in failures]
    for host in reached:  # in turn, since two names of one machine find the same leftovers
        sections[host.name].checks += put_back(host)

    def check(host: Host) -> None:
        section = sections[host.name]
        section.facts = host.facts
        section.checks += [*check_host(host), *check_machine(host.facts), *check_rdma(host.facts)]
        section.checks.append(check_profiling(host))

    failures = failures | {host.name: error for host, error in side_by_side(reached, check).items()}
    for name in sections.keys() & failures.keys():
        sections[name].checks.append(_failure(name, failures[name]))
    return sections


def _failure(host_name: str, error: HostError) -> Check:
    finding = str(error).removeprefix(f"host {host_name}: ")
    name = "launcher" if finding.startswith("no agent starts") else "reachable"
    # The error's message already includes a remedy.
    return Check(name, "failed", finding)
