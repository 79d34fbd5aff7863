"""`setup`, `teardown`, `vars` and `env` in whole runs."""

import sys

import pytest

import socklab
from lab import wait_until
from lab.taps import went_well
from socklab.drivers.agent import AgentDriver
from socklab.hosts import open_hosts, undo
from socklab.runner.user_commands import STORED_CHARACTERS
from socklab.store import StoredRun

QUICK = {"count": 20, "warmup": 0, "repetitions": 1, "stall_timeout": "30s", "progress": False}


@pytest.fixture
def run(tmp_path):
    def measure(**settings):
        settings["vars"] = {"log": tmp_path / "log"} | settings.get("vars", {})
        done = socklab.run(allow="commands", **{"out": tmp_path / "out"} | QUICK | settings)
        return StoredRun.open(done.folder).rows, done.roles

    measure.log = lambda: (tmp_path / "log").read_text().split()
    return measure


def test_they_run_once_around_each_trial_on_a_host_with_two_roles(run):
    commands = {key: f"echo {key}-{{n}} >>{{log}}" for key in ("setup", "teardown")}
    rows, _ = run(sweep={"vars.n": [1, 2]}, repetitions=2, warmup="5ms", **commands)
    assert run.log() == [f"{key}-{row['vars_n']}" for row in rows for key in commands]
    assert len(rows) == 4 and all(map(went_well, rows))


def test_each_role_gets_its_own_address_and_the_port_of_the_trial(run, lab):
    (row,), roles = run(setup="echo {address} {interface} {port}", **lab.placement)
    outputs = [each[0]["output"].split() for each in roles.commands]
    assert outputs == [[host.address, "data0", str(row["port"])] for host in (lab.a, lab.b)]
    assert row["port"] >= 20000 and went_well(row)


def test_awkward_values_reach_a_command_over_ssh_as_they_are(run, ssh_lab, tmp_path):
    value = f"a b 'c' \"d\" $(touch {tmp_path}/ran); `touch {tmp_path}/ran`\n\\ {{x}} é"
    setup = """printf '<%s>' {x} "$Copy" {unknown}"""
    _, roles = run(setup=setup, vars={"x": value}, env={"Copy": "{x}"}, **ssh_lab.placement)
    assert [each[0]["output"] for each in roles.commands] == [f"<{value}><{value}><{{unknown}}>"] * 2
    assert not (tmp_path / "ran").exists()


def test_each_agent_has_the_environment_of_its_role(run, tmp_path):
    wrapper = f"""echo "$Who-$Both" >>{tmp_path}/log; exec "$@" """
    (tmp_path / "hosts.toml").write_text(f"[hosts.local]\npython = '{tmp_path}/python'")
    (tmp_path / "python").write_text(f'#!/bin/sh\nset -- {sys.executable} "$@"\n{wrapper}\n')
    (tmp_path / "python").chmod(0o755)
    run(env={"Both": 1}, hosts=tmp_path / "hosts.toml", **{"sender.env.Who": "s", "receiver.env.Who": "r"})
    assert sorted(line for line in run.log() if line != "-") == ["r-1", "s-1"]


def test_a_failed_setup_fails_the_trial_with_its_output_and_teardown_still_runs(run):
    (row,), roles = run(setup="echo so far; echo no device >&2; exit 3", teardown="echo down >>{log}")
    assert (row["status"], row["reason"]) == (
        "failed",
        "setup on local failed with status 3: so far no device",
    )
    assert not row["sent"] and run.log() == ["down"]
    assert [(each["key"], each["status"]) for each in roles.commands[0]] == [("setup", 3), ("teardown", 0)]


def test_a_failed_teardown_fails_the_trial_and_is_not_run_again(run):
    rows, _ = run(teardown="echo down >>{log}; false", repetitions=2)
    assert [(row["status"], row["received"]) for row in rows] == [("failed", 20)] * 2
    assert run.log() == ["down"] * 2


def test_a_command_has_a_deadline_and_its_output_a_bound(run):
    (row,), roles = run(setup="head -c 3000000 /dev/zero | tr '\\0' x; sleep 600", command_timeout="3s")
    assert row["status"] == "failed" and "command_timeout" in row["reason"] and len(row["reason"]) < 500
    (record,) = roles.commands[0]
    assert (record["status"], record["truncated"], len(record["output"])) == (None, True, STORED_CHARACTERS)


def test_teardown_runs_after_ctrl_c(run, monkeypatch):
    def interrupt(driver):
        raise KeyboardInterrupt

    monkeypatch.setattr(AgentDriver, "start", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(setup="echo up >>{log}", teardown="echo down >>{log}")
    assert run.log() == ["up", "down"]


def test_a_host_goes_on_undoing_if_a_killed_controller_was_dropping_an_entry(tmp_path, monkeypatch):
    """The last command stands for that controller's script, which removes the entry before it too late."""
    monkeypatch.setattr(undo, "RECORDS_IN", str(tmp_path))
    with open_hosts(["local"]) as hosts:
        for command in (f"touch {tmp_path}/undone", "true", f"rm {tmp_path}/socklab-undo.*/000000001-*.undo"):
            hosts["local"].run(":", timeout_s=60, undo=command)
        hosts["local"].undoing._list.release()
        wait_until((tmp_path / "undone").exists)
