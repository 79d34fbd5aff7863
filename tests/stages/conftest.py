import pytest

import socklab
from socklab.hosts import open_hosts
from socklab.trial import Placement, run_trial

# The warm-up also covers the moment that the kernel takes to switch its receive stamps on.
USUAL = {"timestamps": True, "warmup": "30ms", "stall_timeout": "30s"}


@pytest.fixture(scope="module")
def here():
    with open_hosts(["local"]) as hosts:
        yield hosts["local"]


@pytest.fixture
def stamped(here):
    """Runs one stamped trial on this machine."""

    def run(senders=1, **settings):
        (case,) = socklab.Scenario(**USUAL | settings).cases()
        return run_trial(case, Placement([here] * senders, [here]), 0)

    return run


@pytest.fixture
def across(bare_lab):
    """Runs one stamped trial over SSH, from a to b. Gives its row, its samples, and each role's counters."""

    def run(**settings):
        if settings.get("transport") == "udp":
            settings = {"timeout": "10s", "drain": "100ms"} | settings
        made = socklab.run(**USUAL | bare_lab.placement | settings, repetitions=1, progress=False)
        (row,) = made.trials.to_dict("records")
        assert row["status"] in ("ok", "degraded"), row["reason"]
        return row, made.samples(), dict(zip(made.roles.role, made.roles.evidence, strict=True))

    return run
