"""A Windows host through sshd: upload, launch, facts, the lock, and how its agents end."""

import itertools
import json
import os
import queue
import subprocess

import pytest

import socklab
from lab import SOCKLAB
from socklab.errors import HostError
from socklab.hosts import open_hosts
from socklab.hosts.agent.channel import next_frame
from windows.wine import HOME, powershell

pytestmark = pytest.mark.windows

AWKWARD = "O'Neil & Söhne (100%) $HOME ^x;`y"
_names = (f"win{number}" for number in itertools.count())


@pytest.fixture
def entry(site, wine):
    """Adds an inventory name for the Windows host, with these keys."""

    def add(**keys):
        name = next(_names)
        site.configure(name, **{"ssh": "lab-win", "agent": wine.agent, "address": wine.host.address} | keys)
        return name

    yield add
    wine.use_shell("cmd")


def greeted(host, role="probe"):
    inbox = queue.SimpleQueue()
    agent = host.start_helper(role, inbox)
    next_frame(inbox, agent, "hello", timeout_s=120)
    return agent, inbox


@pytest.mark.parametrize(
    ("shell", "client"),
    [("cmd", "paramiko"), ("cmd", "system"), ("powershell", "paramiko"), ("powershell", "system")],
)
def test_a_run_uploads_to_an_awkward_folder_and_measures(site, wine, entry, shell, client):
    wine.use_shell(powershell() if shell == "powershell" else "cmd")
    name = entry(client=client, agent_dir=f"~/{AWKWARD}/{shell}-{client}")
    scenario = socklab.Scenario(
        count=300, repetitions=1, verify=True, stall_timeout="60s", sender={"engine": "iocp"}
    )
    run = socklab.run(scenario, hosts=site.inventory, sender=name, receiver="linux", out=site.out)
    assert list(run.trials.received) == [300], list(run.trials.reason)
    assert len(run.samples(run.trials.case[0])) == 300  # binary frames came through the shell unchanged
    (uploaded,) = (HOME / AWKWARD / f"{shell}-{client}").iterdir()
    assert uploaded.read_bytes() == wine.agent.read_bytes()


def test_the_facts(host, wine):
    facts = host("win").facts
    assert (facts["platform"], facts["arch"], facts["shell"]) == ("windows", "x86_64", "cmd")
    assert facts["agent_dir"] == r"C:\users\lab\AppData\Local\socklab"
    assert facts["launcher"] == "standalone" and facts["build"] == host("linux").facts["build"]
    assert sorted(host("win").cpus) == sorted(os.sched_getaffinity(0))
    assert (facts["nic"], facts["mtu"], facts["clock_frequency_hz"]) == ("data0", 1500, 10**7)
    assert "Windows" in facts["os"] and facts["hostname"] and facts["wine"] and facts["cpu_model"]
    assert facts["memory_bytes"] == pytest.approx(host("linux").facts["memory_bytes"], rel=0.01)
    assert host("win").kernel_id == host("wine").kernel_id != host("linux").kernel_id


def test_the_data_address_defaults_to_the_one_that_ssh_reached(site, wine, entry):
    name = entry(address=None)
    with open_hosts([name], site.inventory) as hosts:
        assert hosts[name].address() == wine.host.management


def test_clock_cpu_time_and_affinity(trial):
    cpu = max(os.sched_getaffinity(0))
    result = trial("wine", count=40, receiver={"work": "10ms", "cpus": [cpu]}, sender={"cpus": "none"})
    (thread,) = (row for row in result.threads if row["role"] == "receiver")
    assert thread["cpu"] == cpu
    assert result.row["rtt_min_ns"] >= 10e6
    # A busy machine's stalls may count as some work, and CPU time comes in ticks.
    assert result.row["receiver_cpu_ns"] > max(50e6, result.row["sender_cpu_ns"])
    assert result.row["receiver_host_busy_percent"] > 0 and result.row["receiver_host_steal_percent"] is None


def test_the_performance_counter_does_not_run_fast(trial):
    """Windows times the work by its clock, and Linux the round trip by its own."""
    row = trial("linux", "wine", count=3, warmup=0, receiver={"work": "100ms"}).row
    assert row["rtt_min_ns"] >= 99e6


def test_a_cached_agent_is_kept_and_a_damaged_one_replaced(site, wine, entry):
    name = entry(agent_dir="C:/users/lab/cache")

    def visit():
        with open_hosts([name], site.inventory):
            (file,) = (HOME / "cache").iterdir()
            return file

    first = visit().stat().st_mtime_ns
    file = visit()
    assert file.stat().st_mtime_ns == first
    size = file.stat().st_size
    file.unlink()
    file.write_bytes(bytes(size))
    assert visit().read_bytes() == wine.agent.read_bytes()


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"agent": None}, "make agent-windows"),
        ({"agent": "/bin/true"}, "not a Windows program"),
        ({"agent_dir": r"Q:\socklab"}, "set agent_dir"),
        ({"agent_dir": "%TEMP%"}, "% signs"),
    ],
)
def test_a_host_that_cannot_start_an_agent_says_what_to_do(site, entry, keys, remedy):
    with pytest.raises(HostError, match=remedy), open_hosts([entry(**keys)], site.inventory):
        pass


def test_the_lock_has_one_holder_and_ends_with_it(host):
    (first, first_inbox), (second, second_inbox) = (greeted(host(name), "lock") for name in ("win", "wine"))
    first.send({"type": "lock", "holder": "Zoë's run"})
    next_frame(first_inbox, first, "locked")
    second.send({"type": "lock", "holder": "another"})
    busy = next_frame(second_inbox, second, "busy").head
    assert busy["holder"] == "Zoë's run"
    first.end_input()
    assert "status 0" in str(first_inbox.get(timeout=120)[1])
    second.send({"type": "lock", "holder": "another", "ticket": busy["ticket"]})
    next_frame(second_inbox, second, "locked")
    second.close()


def test_an_agent_ends_at_its_hard_deadline(host):
    agent, inbox = greeted(host("win"))
    agent.send({"type": "renew", "lease_ns": 10**8})
    assert "hard deadline" in str(inbox.get(timeout=120)[1])


def test_an_agent_is_killed_by_its_name_and_no_other(host):
    win = host("win")
    bystander, answers = greeted(win)
    victim = win.access.shell.spawn([*win.agents.argv, "--id=victim-1"], {})
    assert victim.read()
    win.access.shell.kill("--id=victim-1")
    while victim.read():
        pass
    win.access.shell.kill("--id=victim-1")  # it is gone, which is no error
    bystander.send({"type": "facts", "address": None})
    next_frame(answers, bystander, "facts", timeout_s=120)
    bystander.close()
    victim.kill()


def test_the_doctor_reports_what_wine_lacks_and_leaves_no_trace(site, entry):
    name, before = entry(agent_dir="~/never/made"), set(HOME.iterdir())
    argv = [*SOCKLAB, "doctor", name, "--hosts", site.inventory, "--json"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    statuses = {check["name"]: check["status"] for check in json.loads(done.stdout)["hosts"][0]["checks"]}
    expected = {"iocp": "ok", "rio": "unavailable", "fast_path": "unavailable", "wine": "warning"}
    assert {key: statuses[key] for key in expected} == expected
    assert set(HOME.iterdir()) == before
