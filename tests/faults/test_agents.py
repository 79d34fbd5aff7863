"""An agent dies or stops, or a link is cut, in the middle of a trial over SSH."""

import json
import os
import shutil
import signal

import pytest
from click.testing import CliRunner

import socklab
from lab import wait_until
from lab.replacing import real_trial, replace_trials
from socklab.cli import cli
from socklab.errors import HostError

THREE_CASES = """
seed = 5  # runs the cases as listed
repetitions = 1
warmup = 0
stall_timeout = "3s"
[[case]]
label = "x"
count = 20
[[case]]
label = "victim"
duration = "150s"
port = 7000
size = 65
[[case]]
label = "y"
count = 20
size = 66
"""
ENDLESS = {"duration": "150s", "warmup": 0, "repetitions": 1, "stall_timeout": "3s", "progress": False}


def under_way(host):
    before = host.packets_received()
    return lambda: host.packets_received() > before + 100


def no_agents(lab):
    return lambda: not lab.a.agents() and not lab.b.agents()


def manifest_of(lab):
    (file,) = lab.out.glob("*/manifest.json")
    return json.loads(file.read_text())


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_receiver_lost_in_the_second_of_three_cases(lab, fault):
    scenario = lab.folder / "three.toml"
    scenario.write_text(THREE_CASES)
    requests = lab.count(lab.a, lab.b, "tcp dport 7000")
    lab.when(lambda: requests.packets > 100, lambda: os.kill(*lab.b.agents("receiver"), fault))
    result = CliRunner().invoke(cli, ["run", str(scenario), *lab.options, "--json"])
    assert result.exit_code == 1, result.output
    first, victim, last = json.loads(result.stdout, parse_constant=pytest.fail)["trials"]
    assert [row["status"] for row in (first, victim, last)] == ["ok", "failed", "ok"]
    assert (first["received"], victim["case"], last["received"]) == (20, "victim", 20)
    assert "receiver on b" in victim["reason"]
    assert victim["wall_ns"] < 60e9
    wait_until(no_agents(lab))


@pytest.mark.parametrize(
    "traffic", [{"workload": "pingpong", "transport": "udp"}, {"workload": "stream"}], ids=["udp", "stream"]
)
def test_the_data_link_cut(lab, traffic):
    lab.when(under_way(lab.b), lambda: lab.b.cut("data"))
    (row,) = socklab.run(**traffic, **ENDLESS, **lab.placement).trials.itertuples()
    assert row.status == "failed"
    assert row.sent > 0
    assert row.wall_ns < 60e9
    wait_until(no_agents(lab))


def test_an_unreachable_data_address_is_named(lab):
    lab.drop(lab.a, lab.b, "tcp")
    (row,) = socklab.run(**ENDLESS, **lab.placement).trials.itertuples()
    assert row.status == "failed"
    assert lab.b.address in row.reason


def test_the_management_link_cut_for_good(lab, monkeypatch):
    def cut():
        monkeypatch.setattr("socklab.hosts.access.ssh.paramiko_ssh.ANSWER_TIMEOUT_S", 2)
        with lab.ssh_config.open("a") as file:
            file.write("Host lab-b\n ConnectTimeout 1\n")  # read at the attempt to reconnect
        lab.b.cut("mgmt")

    lab.when(under_way(lab.b), cut)
    with pytest.raises(HostError, match="host b did not come back"):
        socklab.run(**ENDLESS, **lab.placement, reconnect_timeout=0)
    (folder,) = lab.out.iterdir()
    assert list(socklab.load(folder).trials.status) == ["failed"]
    assert [retry["reconnected"] for retry in manifest_of(lab)["retries"]] == [False]
    wait_until(no_agents(lab), 90)  # with the link still cut, and long before the trial's end


def test_a_dropped_connection_is_restored_and_the_trial_repeated(lab):
    # The first try cannot finish, as its last request never arrives.
    held = lab.drop(lab.a, lab.b, "udp", numbers=range(10, 60))

    def drop_connection():
        lab.a.drop_connections()
        wait_until(lambda: not lab.a.agents("sender"))
        lab.clear_rules()

    lab.when(lambda: held.packets, drop_connection)
    run = socklab.run(transport="udp", count=20, warmup=0, repetitions=2, timeout="60s", **lab.placement)
    assert run.trials[["status", "received", "retries"]].values.tolist() == [["ok", 20, 1], ["ok", 20, 0]]
    assert ("a", True) in [(retry["host"], retry["reconnected"]) for retry in manifest_of(lab)["retries"]]


def test_an_agent_file_deleted_between_trials_is_uploaded_again(ssh_lab, monkeypatch):
    def after_a_cleaner(case, placement, repetition):
        if folder := next(doomed, None):
            shutil.rmtree(folder)
        return real_trial(case, placement, repetition)

    doomed = iter([None, ssh_lab.b.home / ".cache"])
    replace_trials(monkeypatch, after_a_cleaner)
    run = socklab.run(count=20, warmup=0, repetitions=2, **ssh_lab.placement)
    assert run.trials[["status", "retries"]].values.tolist() == [["ok", 0], ["ok", 1]]
