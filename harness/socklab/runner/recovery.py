"""Reconnects to hosts that were lost, tells of every attempt, and finds the trial that was lost with one."""

import time
from collections.abc import Callable, Iterable
from datetime import datetime

from socklab.errors import HostError
from socklab.hosts import Host
from socklab.hosts.access.shell import LoginRefused
from socklab.results.trial import TrialRow
from socklab.store.stored import StoredRun

FIRST_PAUSE_S = 0.5
LONGEST_PAUSE_S = 15.0


def reconnect(hosts: Iterable[Host], patience_s: float, record: Callable[[str, str | None], None]) -> None:
    """`record(host, error)` follows each attempt. Raises HostError once the patience is spent."""
    deadline = time.monotonic() + patience_s
    for host in hosts:
        pause_s = FIRST_PAUSE_S
        while error := _attempt(host):
            record(host.name, str(error))
            if isinstance(error, LoginRefused):  # more attempts could get the user locked out
                raise error
            left_s = deadline - time.monotonic()
            if left_s <= 0:
                raise HostError(f"host {host.name} did not come back within reconnect_timeout: {error}")
            time.sleep(min(pause_s, left_s))
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
        record(host.name, None)


def lost_with_its_host(run: StoredRun) -> TrialRow | None:
    """The trial that stopped the run because a host stayed away. It is the last, and resuming repeats it."""
    attempts = run.manifest.get("retries")
    if not (attempts and run.rows) or attempts[-1]["reconnected"]:
        return None
    row, attempt = run.rows[-1], attempts[-1]
    if row["status"] != "failed" or any(
        row.get(k) != attempt.get(k) for k in ("case", "repetition", "reason")
    ):
        return None
    return row if datetime.fromisoformat(row["started"]) <= datetime.fromisoformat(attempt["time"]) else None


def _attempt(host: Host) -> HostError | None:
    try:
        host.reconnect()
    except HostError as error:
        return error
    return None
