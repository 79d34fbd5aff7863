"""A trial that has been measured is stored, whenever and however the run is stopped."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

import socklab
from lab import wait_until
from lab.replacing import real_trial, replace_trials
from lab.taps import went_well
from socklab.drivers.agent import AgentDriver
from socklab.hosts.undoing import Undoing
from socklab.store import StoredRun
from socklab.store.writer import RunWriter

QUICK = {"count": 20, "warmup": 0, "repetitions": 1, "stall_timeout": "30s", "progress": False}
IN_TURNS = {"count": 300, "work": "50us", "warmup": "5ms", "slice": "2ms"}
ALLOW = ["settings", "commands"]


def stored(out):
    (folder,) = out.iterdir()
    return StoredRun.open(folder).rows


@pytest.mark.parametrize(
    "keys", [{"env": {"A": 1}}, {"link": True, "sysctl": {"net.ipv4.tcp_sack": 0}}], ids=["env", "link"]
)
def test_ctrl_c_during_the_fifth_of_six_unbroken_cases_keeps_four(keys, bare_lab, tmp_path, monkeypatch):
    start, senders = AgentDriver.start, []

    def interrupt(driver):
        senders.extend([driver] * (driver.endpoint.role == "sender"))
        if len(senders) == 5:
            signal.raise_signal(signal.SIGINT)
        start(driver)

    monkeypatch.setattr(AgentDriver, "start", interrupt)
    with pytest.raises(KeyboardInterrupt):
        socklab.run(sweep={"size": list(range(64, 70))}, allow=ALLOW, out=tmp_path, **QUICK | keys)
    assert [row["received"] for row in stored(tmp_path)] == [20] * 4


def test_ctrl_c_while_the_first_of_a_batch_is_stored_keeps_them_all(tmp_path, monkeypatch):
    add = RunWriter.add

    def interrupt(writer, trial):
        if not writer.trials:
            signal.raise_signal(signal.SIGINT)
        return add(writer, trial)

    monkeypatch.setattr(RunWriter, "add", interrupt)
    with pytest.raises(KeyboardInterrupt):
        socklab.run(sweep={"size": [64, 65, 66]}, out=tmp_path, **QUICK | IN_TURNS | {"repetitions": 2})
    assert [row["repetition"] for row in stored(tmp_path)] == [0] * 3


def test_a_trial_is_on_the_disk_before_its_host_is_put_back(bare_lab, tmp_path, monkeypatch):
    finish, seen = Undoing.finish, []

    def look(undoing):
        seen.extend([len(stored(tmp_path))] if undoing.keeps_changes() else [])
        finish(undoing)

    monkeypatch.setattr(Undoing, "finish", look)
    socklab.run(mtu=2000, teardown="true", allow=ALLOW, out=tmp_path, **QUICK | {"repetitions": 2})
    assert seen == [1, 2]


def test_a_trial_whose_host_has_undone_its_settings_meanwhile_fails(bare_lab, tmp_path, monkeypatch):
    def lose_contact(case, placement, repetition):
        trial = real_trial(case, placement, repetition)
        placement.senders[0].undoing._list.release()
        return trial

    replace_trials(monkeypatch, lose_contact)
    socklab.run(mtu=2000, allow=ALLOW, out=tmp_path, **QUICK)
    (row,) = stored(tmp_path)
    assert row["status"] == "failed" and "may have undone" in row["reason"]


@contextlib.contextmanager
def in_its_teardown(tmp_path):
    """A Python program, with no handlers of socklab's, whose first teardown waits for the file `go`."""
    teardown = f"echo >>{tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo done"
    settings = QUICK | {"repetitions": 3, "teardown": teardown, "allow": ALLOW, "out": str(tmp_path / "out")}
    program = f"""import signal, socklab
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
socklab.run(**{settings!r})"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as controller:
        try:
            wait_until((tmp_path / "begun").exists, 120)
            yield controller
            (tmp_path / "go").touch()
            controller.wait(120)
        finally:
            (tmp_path / "go").touch()
            controller.kill()


@pytest.mark.parametrize("signals", ["SIGINT", "SIGTERM", "SIGHUP SIGHUP"])
def test_a_signal_during_the_teardown_waits_for_it_and_keeps_the_trial(signals, tmp_path):
    with in_its_teardown(tmp_path) as controller:
        for name in signals.split():
            os.kill(controller.pid, signal.Signals[name])
    (row,) = stored(tmp_path / "out")
    assert went_well(row) and controller.returncode == -signal.Signals[name]
    assert socklab.load(next((tmp_path / "out").iterdir())).roles.commands[0][0]["output"] == "done\n"
    assert (tmp_path / "begun").read_text() == "\n"


def test_a_second_ctrl_c_does_not_wait_for_the_teardown_and_keeps_the_trial(tmp_path):
    with in_its_teardown(tmp_path) as controller:
        wait_until(lambda: controller.send_signal(signal.SIGINT) or stored(tmp_path / "out"), 60)
    assert [row["received"] for row in stored(tmp_path / "out")] == [20]
