"""Runs the checks that send traffic, under one lock for each host."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from socklab.doctor.checks import Check, Section
from socklab.doctor.paths import check_path
from socklab.doctor.selftest import run_selftest
from socklab.errors import HostError
from socklab.hosts import Host, lock_hosts, side_by_side

_PATHS_FROM_A_HOST = 3
"""At once. Each takes up to two of the ten sessions that sshd allows on a connection."""


class _InUseError(HostError):
    """A run has the host's lock."""


def send_test_traffic(
    sections: Sequence[Section],
    hosts: Mapping[str, Host],
    selftest: bool,
    port: int,
    say: Callable[[str], None],
) -> None:
    """Adds to the sections' checks. Only a self-test waits for a host that a run is using."""

    def on_wait(name: str, holder: str) -> None:
        if not selftest:  # any traffic of ours could disturb that run
            raise _InUseError(f"host {name} is in use by {holder}")
        say(f"Waiting for host {name}, which is in use by {holder}")

    used = [hosts[name] for section in sections for name in section.hosts]
    with lock_hosts(used, "socklab doctor", on_wait, enough=0):
        locked = []
        for section in sections:
            absent = next((hosts[name] for name in section.hosts if hosts[name].absent), None)
            if absent is None:
                locked.append(section)
            elif isinstance(busy := absent.given_up_for, _InUseError):
                section.checks.append(
                    Check("data path", "unavailable", f"not checked: {busy}", "try again later")
                )
            else:
                section.checks.append(Check("lock", "failed", str(absent.absent)))
        _check_paths([section for section in locked if len(section.hosts) == 2], hosts, port)
        if selftest:
            _run_selftests([section for section in locked if not section.failed], hosts, port, say)


def _check_paths(sections: Sequence[Section], hosts: Mapping[str, Host], port: int) -> None:
    """A receiver serves one path at a time, since there may be only one open port."""
    sending = {name: threading.Semaphore(_PATHS_FROM_A_HOST) for name in hosts}
    receiving = {name: threading.Lock() for name in hosts}

    def check(section: Section) -> None:
        sender, receiver = section.hosts
        with sending[sender], receiving[receiver]:
            section.checks += check_path(hosts[sender], hosts[receiver], port)

    for section, error in side_by_side(sections, check).items():
        section.checks.append(Check("data path", "failed", str(error)))


def _run_selftests(
    sections: Sequence[Section], hosts: Mapping[str, Host], port: int, say: Callable[[str], None]
) -> None:
    """A self-test loads its CPUs, so only those within different machines run at once."""

    def run_in_turn(chosen: Sequence[Section]) -> None:
        for section in chosen:
            sender, receiver = hosts[section.hosts[0]], hosts[section.hosts[-1]]
            say(f"Self-test of {' to '.join(section.hosts)}")
            try:
                section.checks += run_selftest(sender, receiver, 0 if sender is receiver else port)
            except HostError as error:
                section.checks.append(Check("selftest", "failed", str(error)))

    within = defaultdict(list)
    for section in sections:
        if len(section.hosts) == 1:
            within[hosts[section.hosts[0]].kernel_id].append(section)
    side_by_side(within, lambda kernel: run_in_turn(within[kernel]))
    run_in_turn([section for section in sections if len(section.hosts) == 2])
