"""An agent does all that it is told, or is refused."""

import pytest

import socklab
from lab.taps import Tap
from socklab.errors import HostError
from socklab.hosts import open_hosts
from socklab.hosts.agent import launchers
from socklab.scenario.inventory import HostEntry, Inventory
from socklab.trial import Placement, run_trial


def test_an_agent_from_other_sources_is_refused(tmp_path):
    ours, agent = launchers.standalone_file().read_bytes(), tmp_path / "agent"
    agent.write_bytes(ours.replace(launchers.build_id().encode(), b"0123456789abcdef"))
    agent.chmod(0o700)
    inventory = Inventory(hosts={"old": HostEntry(ssh="local", agent=agent)})
    with (
        pytest.raises(HostError, match=r"other sources \(build 0123456789abcdef\)"),
        open_hosts(["old"], inventory),
    ):
        pass


def test_a_setting_that_the_agent_does_not_know_is_not_skipped():
    def add_setting(tap, role, head):
        if head["type"] == "prepare":
            head["link"]["settings"] = head["link"]["settings"] | {"novelty": True}

    (case,) = socklab.Scenario(count=1).cases()
    with open_hosts(["local"]) as hosts:
        row = run_trial(case, Placement([hosts["local"]], [Tap(hosts["local"], add_setting)]), 0).row
    assert row["status"] == "unsupported"
    assert "does not know the setting 'novelty'" in row["reason"]
