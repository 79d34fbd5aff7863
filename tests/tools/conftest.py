import os

import pytest

import socklab
from lab import tool
from socklab.trial import Placement, run_trial


@pytest.fixture
def path():
    """A PATH that has both tools."""
    return os.pathsep.join([*(str(tool(name).parent) for name in ("iperf3", "sockperf")), os.environ["PATH"]])


@pytest.fixture
def measure(local, path):
    """Runs one trial. `on` is a host for both roles or a Placement, and `first` goes into PATH."""

    def run(on=local, first=None, **settings):
        (case,) = socklab.Scenario(**{"stall_timeout": "30s"} | settings).cases()
        placed = on if isinstance(on, Placement) else Placement([on], [on])
        env = {"PATH": os.pathsep.join(map(str, filter(None, [first, path])))}
        envs = {(role, host.name): env for role, host in placed.of_roles(case.roles)}
        return run_trial(case, Placement(placed.senders, placed.receivers, env=envs), 0)

    return run
