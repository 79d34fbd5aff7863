"""A host's connection drops in the middle of a run, over real SSH."""

import pytest

import socklab
from lab import tool
from lab.replacing import real_trial, replace_trials
from socklab.store import StoredRun

SCENARIO = {"count": 100, "warmup": 0, "repetitions": 3, "stall_timeout": "20s"}


def before_trial(monkeypatch, number, action):
    started = []

    def run_trial(*args):
        started.append(args)
        if len(started) == number + 1:
            action()
        return real_trial(*args)

    replace_trials(monkeypatch, run_trial)


def drop_connections(host):
    host.run(tool("ss", "iproute2"), "--kill", "--tcp", "state", "established", "sport", "=", ":22")


def test_a_dropped_connection_costs_no_trial_and_is_recorded(lab, monkeypatch):
    before_trial(monkeypatch, 1, lambda: drop_connections(lab.b))
    stored = StoredRun.open(socklab.run(**SCENARIO, **lab.placement).folder)
    outcomes = [(row["repetition"], row["status"], row["received"], row["retries"]) for row in stored.rows]
    assert outcomes == [(0, "ok", 100, 0), (1, "ok", 100, 1), (2, "ok", 100, 0)]
    assert "retried" in [warning["code"] for warning in stored.rows[1]["warnings"]]
    (retry,) = stored.manifest["retries"]
    assert (retry["host"], retry["repetition"], retry["reconnected"]) == ("b", 1, True)
    assert "b" in retry["reason"].replace(":", " ").split()


def test_a_host_that_stays_away_stops_the_run_ready_to_be_resumed(lab, monkeypatch, private_host_lock):
    def go_away():
        lab.ssh_config.write_text(f"Host lab-b\n  Port 23\nHost *\n{lab.ssh_config.read_text()}")
        drop_connections(lab.b)

    before_trial(monkeypatch, 1, go_away)
    with pytest.raises(socklab.HostError, match="host b did not come back"):
        socklab.run(**SCENARIO, reconnect_timeout="1ms", **lab.placement)
    (folder,) = lab.out.iterdir()
    stored = StoredRun.open(folder)
    assert [row["status"] for row in stored.rows] == ["ok", "failed"]
    assert stored.manifest["state"] == "interrupted"
    assert {retry["reconnected"] for retry in stored.manifest["retries"]} == {False}

    own_lock = f"touch lock; mount -n --bind lock {private_host_lock}"
    lab.add_host("spare", own_kernel_id=True, setup=own_lock)
    lab.configure("b", ssh="lab-spare", address=lab.hosts["spare"].address)
    rows = StoredRun.open(socklab.run(resume=folder).folder).rows
    outcomes = [(row["trial"], row["repetition"], row["status"], row["retries"]) for row in rows]
    assert outcomes == [(0, 0, "ok", 0), (1, 1, "ok", 1), (2, 2, "ok", 0)]
    assert "host_changed" in [warning["code"] for warning in rows[2]["warnings"]]
    run = socklab.load(folder)
    assert run.roles["trial"].tolist() == [0, 0, 1, 1, 2, 2] and len(run.samples()) == 300
