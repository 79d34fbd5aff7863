"""For a run that can go on without some of its hosts: finds those that are lost, and those that are back."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable

from socklab.errors import HostError
from socklab.hosts.access.shell import LoginRefused
from socklab.hosts.concurrency import side_by_side
from socklab.hosts.host import Host

_log = logging.getLogger(__name__)

PAUSE_S = 15.0
"""Between a failed attempt to reach an absent host and the next."""
_FIRST_WAIT_S = 3.0


def roll_call(hosts: Iterable[Host], suspects: Iterable[Host] = ()) -> list[Host]:
    """Makes the hosts `absent` that no longer answer or cannot be locked again, and returns them.

    Only the `suspects` are asked, and hosts whose lock has ended, so it costs nothing while all is well.
    """
    doubted = set(suspects)
    asked = [h for h in hosts if not h.absent and (h in doubted or (h.locks and h.locks.has_lapsed(h)))]

    def ask(host: Host) -> None:
        if not host.connected():
            raise HostError(f"host {host.name} stopped answering")
        if host.locks:
            host.locks.retake(host)

    lost = side_by_side(asked, ask)
    side_by_side(lost, lambda host: host.give_up(lost[host]))
    return list(lost)


class _Attempt(threading.Thread):
    """One login at an absent host."""

    def __init__(self, host: Host, over: threading.Event) -> None:
        super().__init__(name="socklab-redial", daemon=True)
        self.reached, self.next_at = False, math.inf
        self._host, self._over = host, over
        self.start()

    def run(self) -> None:
        try:
            self._host.redial()
            self.reached = True
        except LoginRefused as refusal:  # more attempts could get the user locked out
            _log.info("%s", refusal)
        except HostError:
            self.next_at = time.monotonic() + PAUSE_S
        if self._over.is_set():
            self._host.close()


class Latecomers:
    """Tries to reach absent hosts in the background, so that no trial waits for one that stays down."""

    def __init__(self, hosts: Iterable[Host]) -> None:
        self._hosts = list(hosts)
        self._attempts: dict[Host, _Attempt] = {}
        self._over = threading.Event()
        self._seen_present = {host for host in self._hosts if not host.absent}

    def admit(self, prepare: Callable[[Host], None]) -> list[Host]:
        """Returns the hosts that are present again, each locked and then given to `prepare`.

        Call it between trials: a host that joined within one would lack that trial's settings.
        """
        absent = [host for host in self._hosts if host.absent]
        self._attempts = {host: self._attempts[host] for host in absent if host in self._attempts}
        for host in absent:
            latest = self._attempts.get(host)
            was_refused = isinstance(host.given_up_for, LoginRefused)
            if not was_refused and (latest is None or latest.next_at <= time.monotonic()):
                self._attempts[host] = _Attempt(host, self._over)
        # A host that has only just been lost may have lost no more than its connection.
        deadline = time.monotonic() + _FIRST_WAIT_S
        for host in self._seen_present & self._attempts.keys():
            self._attempts[host].join(max(0, deadline - time.monotonic()))
        back = [host for host, each in self._attempts.items() if each.reached and self._admit(host, prepare)]
        self._seen_present = {host for host in self._hosts if not host.absent}
        return back

    def _admit(self, host: Host, prepare: Callable[[Host], None]) -> bool:
        attempt = self._attempts[host]
        attempt.reached, attempt.next_at = False, time.monotonic() + PAUSE_S
        try:
            if host.locks:
                host.locks.retake(host)
            prepare(host)
        except HostError as error:
            host.give_up(error)
            return False
        host.absent, attempt.next_at = None, 0
        return True

    def close(self) -> None:
        self._over.set()
