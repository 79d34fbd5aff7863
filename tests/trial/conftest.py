import pytest

import socklab
from socklab.hosts import open_hosts
from socklab.trial import Placement, run_trial


@pytest.fixture(scope="session")
def local():
    with open_hosts(["local"]) as hosts:
        yield hosts["local"]


@pytest.fixture
def trial(local):
    """Runs one trial on this machine, with no warm-up unless one is asked for."""

    def run(senders=1, **settings):
        (case,) = socklab.Scenario(**{"warmup": 0, "stall_timeout": "30s"} | settings).cases()
        return run_trial(case, Placement([local] * senders, [local]), 0)

    return run
