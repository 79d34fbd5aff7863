"""Fixtures that run single trials; tests/conftest.py offers them to every test."""

import contextlib
import os
import random
from pathlib import Path

import pytest

import socklab
from socklab.hosts import open_hosts
from socklab.scenario.inventory import HostEntry, Inventory
from socklab.trial import Member, Placement, run_trial, run_trials


@contextlib.contextmanager
def _this_machine(**entry):
    with open_hosts(["local"], Inventory(hosts={"local": HostEntry(ssh="local", **entry)})) as hosts:
        yield hosts["local"]


@pytest.fixture(scope="session")
def local(tmp_path_factory):
    """`make test-native` names a sanitized agent. Its reports fail the session, also those after a result."""
    reports = tmp_path_factory.mktemp("sanitizers")
    entry = {}
    if agent := os.environ.get("SOCKLAB_TEST_AGENT"):
        options = (f"{name}_OPTIONS=log_path={reports}/report" for name in ("ASAN", "UBSAN", "TSAN"))
        entry = {"agent": agent, "prefix": ["env", *options]}
    with _this_machine(**entry) as host:
        yield host
    if found := [report.read_text() for report in reports.iterdir()]:
        pytest.fail("\n".join(found[:3]), pytrace=False)


@pytest.fixture
def local_with():
    """This machine, with inventory keys such as a prefix."""
    with contextlib.ExitStack() as stack:
        yield lambda **entry: stack.enter_context(_this_machine(**entry))


@pytest.fixture
def trial(local):
    """Runs one trial, with no warm-up unless asked. `on` is a host for all roles, or a Placement."""

    def run(senders=1, on=local, **settings):
        (case,) = socklab.Scenario(**{"warmup": 0, "stall_timeout": "30s"} | settings).cases()
        return run_trial(case, on if isinstance(on, Placement) else Placement([on] * senders, [on]), 0)

    return run


def run_in_turns(cases, placement, *, probe=False):
    """The trials of these cases, which take turns."""
    members = [Member(case, placement, 0) for case in cases]
    list(run_trials(members, random.Random(1), {} if probe else dict.fromkeys(c.name for c in cases)))
    return [member.result.build() for member in members]


@pytest.fixture
def in_turns(local):
    """Runs a trial for each dict of settings, in slices of 2 ms unless asked. Keywords apply to all."""

    def run(*own, on=local, probe=False, **shared):
        shared = {"slice": "2ms", "warmup": "10ms", "stall_timeout": "30s"} | shared
        labelled = [shared | {"case": [{"label": str(n)}]} | each for n, each in enumerate(own or [{}])]
        cases = [socklab.Scenario(**settings).cases()[0] for settings in labelled]
        return run_in_turns(cases, on if isinstance(on, Placement) else Placement([on], [on]), probe=probe)

    return run


@pytest.fixture
def a_to_b(lab):
    with open_hosts(["a", "b"], lab.inventory) as hosts:
        yield Placement([hosts["a"]], [hosts["b"]])


@pytest.fixture
def needs(local):
    """Skips the test where this kernel or user lacks an engine or a transport."""

    def need(name):
        if not local.capabilities[name]["available"]:
            pytest.skip(local.capabilities[name]["reason"])

    return need


@pytest.fixture(
    params=[pytest.param(False, id="any_load"), pytest.param(True, id="idle", marks=pytest.mark.idle)]
)
def idle(request):
    """Whether the machine is known to be idle, so that the test may also check speed and accuracy.

    `make test` runs such a test with False, and `make test-paths` runs it with True.
    """
    return request.param


@pytest.fixture(scope="session")
def roomy():
    """A receive buffer that lasts while a receiver is off its CPU, and that the kernel will not cap."""
    return min(4 << 20, int(Path("/proc/sys/net/core/rmem_max").read_text()))
