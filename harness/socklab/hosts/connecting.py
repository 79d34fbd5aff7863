"""Connects the hosts of a run."""

import contextlib
import os
import threading
import time
from collections.abc import Iterable, Iterator

from socklab.errors import HostError
from socklab.hosts.agent.launchers import require_controller
from socklab.hosts.host import Host
from socklab.scenario.inventory import Inventory, load_inventory


def connect_all(hosts: Iterable[Host]) -> dict[str, HostError]:
    """Connects hosts side by side, with one attempt for each. Returns the failures."""
    require_controller()
    hosts, began = list(hosts), time.monotonic()
    outcomes: dict[str, Exception] = {}
    given_up = threading.Event()

    def connect(host: Host) -> None:
        try:
            host.connect(began)
        except Exception as error:
            outcomes[host.name] = error
        if given_up.is_set():
            host.close()

    # Daemon threads, unlike a pool's, do not hold up the exit after Ctrl-C.
    threads = [
        threading.Thread(target=connect, args=(h,), name="socklab-connect", daemon=True) for h in hosts
    ]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except BaseException:
        given_up.set()
        raise
    failures = {}
    for host in hosts:
        error = outcomes.get(host.name)
        if isinstance(error, HostError):
            failures[host.name] = error
        elif error:
            raise error
    return failures


@contextlib.contextmanager
def open_hosts(
    names: Iterable[str], inventory: Inventory | str | os.PathLike[str] | None = None
) -> Iterator[dict[str, Host]]:
    """Connected hosts by name. Raises HostError, naming every host that failed."""
    known = load_inventory(inventory)
    hosts = {name: Host(name, known) for name in names}
    with contextlib.ExitStack() as stack:
        for host in hosts.values():
            stack.callback(host.close)
        if failures := connect_all(hosts.values()):
            raise HostError("\n".join(map(str, failures.values())))
        for host in hosts.values():
            others = [other for other in hosts.values() if not host.shares_network(other)]
            # Whatever its role, such a host's traffic does not take the interface that has its address.
            if others and (host.facts["nic"] == "lo" or host.facts["nic_driver"] == "dummy"):
                host.use_interface_towards(others[0])
        yield hosts
