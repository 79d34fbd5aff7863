import contextlib
import fcntl
import functools

import pytest

import socklab
from lab import missing
from lab.network import Lab, why_no_namespaces
from lab.tools import CACHE
from socklab.hosts import open_hosts
from socklab.trial import Placement, run_trial
from windows.wine import WineHost


@pytest.fixture(scope="session")
def site():
    if reason := why_no_namespaces():
        missing(reason)
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "wine-prefix.lock").open("w") as lock, pytest.MonkeyPatch.context() as patch, Lab() as made:
        fcntl.flock(lock, fcntl.LOCK_EX)
        patch.delenv("SSH_AUTH_SOCK", raising=False)
        made.add_host("linux")
        yield made


@pytest.fixture(scope="session")
def wine(site):
    return WineHost(site)


@pytest.fixture(scope="session")
def host(site, wine):
    """A connected host: "win" through sshd, "linux", "wine" without SSH, or "double" and what it plays."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def connect(name):
            kind, _, plays = name.partition("-")
            if kind == "wine":
                wine.direct(name)
            elif kind == "double":
                wine.direct(name, "agent-with-doubles.exe", plays)
            return stack.enter_context(open_hosts([name], site.inventory))[name]

        yield connect


@pytest.fixture
def trial(host):
    """One verified trial of counted messages, between two named hosts or within one."""

    def run(sender_host, receiver_host=None, /, **settings):
        usual = {"warmup": "2ms", "stall_timeout": "30s", "verify": True}
        usual |= {} if "duration" in settings else {"count": 100}
        (case,) = socklab.Scenario(**usual | settings).cases()
        return run_trial(case, Placement([host(sender_host)], [host(receiver_host or sender_host)]), 0)

    return run
