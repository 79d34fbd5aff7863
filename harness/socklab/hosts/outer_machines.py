"""The machines on which a run's containers are.

Containers on one kernel compete for its CPUs, but each has a /tmp of its own, and so a lock of its own. A run
therefore also locks the machine on which `exec` starts, if that has the same kernel.
"""

import contextlib
from collections.abc import Iterator, Sequence

from socklab.hosts.access.exec_shell import ExecShell
from socklab.hosts.connecting import open_hosts
from socklab.hosts.host import Host
from socklab.scenario.inventory import HostEntry, Inventory


@contextlib.contextmanager
def outer_machines(hosts: Sequence[Host]) -> Iterator[list[Host]]:
    """Connects one host for each such kernel, unless one of `hosts` is that machine already."""
    covered = {host.kernel_id for host in hosts if not host.entry.exec}
    entries, ssh_config = {}, None
    for host in hosts:
        shell = host.access.shell
        if isinstance(shell, ExecShell) and shell.outer_kernel_id == host.kernel_id not in covered:
            covered.add(host.kernel_id)
            entries[host.entry.ssh] = HostEntry(ssh=host.entry.ssh, client=host.entry.client)
            ssh_config = host.access.ssh_config
    if not entries:
        yield []
        return
    with open_hosts(entries, Inventory(ssh_config=ssh_config, hosts=entries)) as opened:
        yield list(opened.values())
