"""Connects the hosts of a run, and disconnects them."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator

from socklab.errors import HostError
from socklab.hosts.agent.launchers import require_controller
from socklab.hosts.concurrency import allow_open_files, side_by_side
from socklab.hosts.host import Host
from socklab.scenario.inventory import Inventory, load_inventory


def connect_all(hosts: Iterable[Host]) -> dict[str, HostError]:
    """Connects hosts side by side, with one attempt for each. Returns the failures."""
    require_controller()
    hosts, began = list(hosts), time.monotonic()
    allow_open_files(len(hosts))
    failures = side_by_side(hosts, lambda host: host.connect(began), given_up=Host.close)
    return {host.name: error for host, error in failures.items()}


@contextlib.contextmanager
def closing_all(hosts: Iterable[Host]) -> Iterator[None]:
    """Closes them side by side, so that silent hosts cost one wait between them."""
    try:
        yield
    finally:
        side_by_side(hosts, Host.close)


@contextlib.contextmanager
def open_hosts(
    names: Iterable[str],
    inventory: Inventory | str | os.PathLike[str] | None = None,
    *,
    enough: int | None = None,
) -> Iterator[dict[str, Host]]:
    """Connected hosts by name. Raises HostError, naming every host that failed.

    If `enough` hosts are connected, those that failed are `absent` instead.
    """
    known = load_inventory(inventory)
    hosts = {name: Host(name, known) for name in names}
    with closing_all(hosts.values()):
        failures = connect_all(hosts.values())
        if failures and (enough is None or len(hosts) - len(failures) < enough):
            raise HostError("\n".join(map(str, failures.values())))
        for name, error in failures.items():
            hosts[name].give_up(error)
        present = [host for host in hosts.values() if not host.absent]
        side_by_side(present, lambda host: find_interface(host, present))
        yield hosts


def find_interface(host: Host, hosts: Iterable[Host]) -> None:
    """Whatever its role, traffic does not take the loopback or dummy interface that has a host's address."""
    other = next((each for each in hosts if not host.shares_network(each)), None)
    if other and (host.facts["nic"] == "lo" or host.facts["nic_driver"] == "dummy"):
        host.use_interface_towards(other)
