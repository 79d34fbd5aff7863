"""Connects to the hosts, and runs the checks of each host and of each path between two hosts."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from socklab.doctor.checks import Check, Section, check_host, put_back
from socklab.doctor.machine import check_machine
from socklab.doctor.paths import check_path
from socklab.doctor.profiling import check_profiling
from socklab.doctor.rdma import check_rdma
from socklab.doctor.selftest import run_selftest
from socklab.errors import HostError, InputError
from socklab.hosts import Host, lock_hosts
from socklab.hosts.connecting import connect_all
from socklab.scenario.inventory import LOCAL, Inventory, load_inventory


class _HostInUseError(Exception):
    """A run is measuring on the host, and any traffic of ours could disturb it."""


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
    with contextlib.ExitStack() as stack:
        for host in hosts.values():
            stack.callback(host.close)
        failures = connect_all(hosts.values())
        sections = {name: _host_section(hosts[name], failures.get(name)) for name in names}
        unusable = {*failures, *(name for name, section in sections.items() if section.failed)}
        between = [Section(path) for path in paths if not unusable & {*path}]
        within = [section for name, section in sections.items() if selftest and name not in unusable]
        _send_test_traffic([*within, *between], hosts, selftest, port, say)
    for section in between:
        if section.hosts[0] not in names:
            section.checks = list(map(_blocked_path_as_warning, section.checks))
    return [*sections.values(), *between]


def _paths_to_check(names: list[str], inventory: Inventory) -> list[tuple[str, str]]:
    """Those of the inventory's pairs, or else those from the first host to each of the others."""
    if len(names) == 1:
        return [] if inventory.host(names[0]).ssh == LOCAL else [(LOCAL, names[0])]
    hops = [hop for pair in inventory.pairs for hop in (pair[:2], pair[1:])]
    paired = [(start, end) for start, end in hops if start in names and end in names and end and start != end]
    return list(dict.fromkeys(paired)) or [(names[0], name) for name in names[1:]]


def _blocked_path_as_warning(check: Check) -> Check:
    """For a path from this machine that the user did not name. This machine may be off the data network."""
    blocked = check.status == "failed" and check.name.endswith((" path", "packet size"))
    return check._replace(status="warning") if blocked else check


def _host_section(host: Host, failure: HostError | None) -> Section:
    if failure is None:
        checks = [*put_back(host), *check_host(host), *check_machine(host.facts), *check_rdma(host.facts)]
        return Section((host.name,), [*checks, check_profiling(host)], host.facts)
    finding = str(failure).removeprefix(f"host {host.name}: ")
    name = "launcher" if finding.startswith("no agent starts") else "reachable"
    # The error's message already includes a remedy.
    return Section((host.name,), [Check(name, "failed", finding)])


def _send_test_traffic(
    sections: list[Section], hosts: dict[str, Host], selftest: bool, port: int, say: Callable[[str], None]
) -> None:
    def on_wait(name: str, holder: str) -> None:
        if not selftest:
            raise _HostInUseError(f"host {name} is in use by {holder}")
        say(f"Waiting for host {name}, which is in use by {holder}")

    for section in sections:
        sender, receiver = hosts[section.hosts[0]], hosts[section.hosts[-1]]
        try:
            with lock_hosts([sender, receiver], "socklab doctor", on_wait):
                if sender is not receiver:
                    section.checks += check_path(sender, receiver, port)
                if selftest and not section.failed:
                    say(f"Self-test of {' to '.join(section.hosts)}")
                    section.checks += run_selftest(sender, receiver, 0 if sender is receiver else port)
        except _HostInUseError as busy:
            section.checks.append(
                Check("data path", "unavailable", f"not checked: {busy}", "try again later")
            )
        except HostError as error:
            section.checks.append(Check("lock", "failed", str(error)))
