"""Every cell that the agent's registry lists, with payloads verified."""

import pytest

from socklab.hosts import open_hosts
from socklab.trial import Placement, conformance, run_trial

with open_hosts(["local"]) as _hosts:
    CAPABILITIES = _hosts["local"].capabilities
CASES = conformance.cases(CAPABILITIES)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name.replace(" ", "-"))
def test_cell_delivers_every_message_intact(case, local):
    assert conformance.breaches(case, run_trial(case, Placement([local], [local]), 0)) == []


@pytest.mark.parametrize(
    "name", ["socket", "uring", "ring", "tcp", "udp", "mptcp", "unix", "shm", "fast_path"]
)
def test_the_suite_covers(name):
    if not CAPABILITIES[name]["available"]:
        pytest.skip(CAPABILITIES[name]["reason"])
    columns = [case.columns() for case in CASES]
    assert any(name in (c["engine"], c["transport"]) or c.get(name) for c in columns)


def test_a_miscount_is_a_breach(local):
    trial = run_trial(CASES[0], Placement([local], [local]), 0)
    trial.row["received"] -= 1
    assert conformance.breaches(CASES[0], trial) == ["received is 59, not 60"]
