"""A pattern over SSH hosts: one that is down or dies costs its own edges, and the rest of the run goes on."""

import itertools
import logging
import re
from collections import Counter

import pytest

import socklab
from lab.state import state_of
from socklab.drivers.agent import AgentDriver
from socklab.errors import HostError, InputError
from socklab.hosts import attendance
from socklab.runner.execute import Runner
from socklab.runner.preparation import Preparation
from socklab.scenario.inventory import load_inventory

BRIEF = {"workload": "paced", "transport": "udp", "rate": "500/s", "count": 30, "warmup": 0}


def run_on(rack, **settings):
    usual = {"pattern": "permutation", "repetitions": 1, "stall_timeout": "60s"}
    return socklab.run(**BRIEF | usual | settings, **rack.placement)


def failed_pairs(edges):
    failed = edges[edges.status == "failed"]
    assert (edges[edges.status != "failed"].received > 0).all()
    return set(zip(failed.sender_host, failed.receiver_host, strict=True))


def pairs_of(name, rack):
    return {pair for pair in itertools.permutations(rack.hosts, 2) if name in pair}


def before_trial(monkeypatch, number, action):
    """Acts once the runner has last looked at its hosts."""
    numbers, prepare = itertools.count(), Preparation._prepare

    def acting(self, stack):
        if next(numbers) == number:
            action()
        return prepare(self, stack)

    monkeypatch.setattr(Preparation, "_prepare", acting)


def test_a_host_that_is_down_from_the_start(rack, capsys):
    h1, *_ = rack.add_hosts(4, launcher="standalone")
    rack.kill(h1)
    run = run_on(rack, repetitions=2)
    assert len(run.edges) == 2 * 12
    assert failed_pairs(run.edges) == pairs_of("h1", rack)
    assert all("host h1: cannot reach" in reason for reason in run.edges[run.edges.status == "failed"].reason)
    assert list(run.manifest["hosts"]) == ["h2", "h3", "h4"]
    assert capsys.readouterr().err.count("The run goes on without h1") == 1


def test_a_run_needs_two_hosts(rack):
    h1, _ = rack.add_hosts(2, launcher="standalone")
    rack.kill(h1)
    with pytest.raises(HostError, match="host h1: cannot reach"):
        run_on(rack)


@pytest.mark.parametrize("settings", [{}, {"mtu": 1400, "teardown": "true"}], ids=["plain", "changed hosts"])
def test_the_host_that_holds_the_shared_lock_dies(rack, monkeypatch, settings):
    h1, h2, _ = rack.add_hosts(3, launcher="standalone")
    before = state_of(h2)
    before_trial(monkeypatch, 1, lambda: rack.kill(h1))
    run = run_on(rack, repetitions=3, allow=["settings", "commands"], **settings)
    by_trial = [failed_pairs(edges) for _, edges in run.edges.groupby("trial")]
    assert by_trial == [set(), pairs_of("h1", rack), pairs_of("h1", rack)]
    assert (len(run.edges), run.manifest["state"], state_of(h2)) == (3 * 6, "finished", before)


def test_a_host_dies_while_its_traffic_flows(rack, monkeypatch):
    h1, *_ = rack.add_hosts(3, launcher="standalone")
    due, begin = [h1], AgentDriver.begin_measuring

    def kill_after_the_warm_up(driver, *arguments):
        if due:
            rack.kill(due.pop())
        begin(driver, *arguments)

    monkeypatch.setattr(AgentDriver, "begin_measuring", kill_after_the_warm_up)
    run = run_on(rack, pattern="all-to-all", warmup=None, mtu=1400, allow="settings")
    assert failed_pairs(run.edges) == pairs_of("h1", rack)


def test_a_host_that_comes_back_is_measured_and_described(rack, monkeypatch):
    monkeypatch.setattr(attendance, "_FIRST_WAIT_S", 60)
    h1, *_ = rack.add_hosts(3, launcher="standalone")
    begin = Runner._begin
    monkeypatch.setattr(Runner, "_begin", lambda self: (h1.drop_connections(), begin(self)))
    run = run_on(rack)
    assert not failed_pairs(run.edges)
    assert {*run.manifest["hosts"]} == {*run.manifest["network_settings"]} == {"h1", "h2", "h3"}


@pytest.mark.parametrize("pattern", ["pairs", "all-to-all"])
def test_losses_agree_with_the_firewall_and_sessions_grow_with_the_hosts(rack, caplog, pattern):
    hosts = rack.add_hosts(4, launcher="standalone", sshd={"LogLevel": "VERBOSE"})
    dropped = rack.drop_into(hosts[2], "udp length 208", every=7)
    with caplog.at_level(logging.INFO, "socklab"):
        edges = run_on(rack, pattern=pattern, workload="flood", size=200, rate="1000/s").edges
    lost = {(edge.sender_host, edge.receiver_host): edge.lost for edge in edges.itertuples() if edge.lost}
    assert lost == {(name, "h3"): rule.packets for name, rule in dropped.items()}
    assert [host.log.read_text().count("Accepted publickey") for host in hosts] == [1] * 4
    started = Counter(re.findall(r"host (\w+): starting the (\w+) agent", caplog.text))
    # These hosts share a folder of undo records with other tests. One that finds any is probed once more.
    again = re.findall(r"host (\w+): reading its facts again: done", caplog.text)
    started.subtract((name, "probe") for name in again)
    assert set(started.values()) == {1, 2}  # two probes, and one agent for the lock and for each role
    assert all(count == 1 for (_, role), count in started.items() if role != "probe")


def mixed_run(rack, **settings):
    """An incast, beside an ordinary case with the same senders."""
    scenario = socklab.Scenario(
        **BRIEF, stall_timeout="60s", sweep={"pattern": ["incast", False]}, **settings
    )
    return socklab.run(scenario, receiver="h3", allow="settings", **rack.placement)


def assert_only_h1_is_missed(run, repetition):
    trials = run.trials[run.trials.repetition == repetition]
    (ordinary,) = trials[trials.pattern.isna()].itertuples()
    assert (ordinary.status, [each["code"] for each in ordinary.findings]) == ("failed", ["host_absent"])
    assert "host h1" in ordinary.reason
    (incast,) = trials[trials.pattern.notna()].trial
    assert failed_pairs(run.edges[run.edges.trial == incast]) == {("h1", "h3")}
    assert run.manifest["state"] == "finished"


@pytest.mark.parametrize("settings", [{}, {"mtu": 1400}], ids=["plain", "changed hosts"])
def test_an_ordinary_case_does_not_keep_a_pattern_from_beginning_without_a_host(rack, settings):
    h1, *_ = rack.add_hosts(3, launcher="standalone")
    rack.kill(h1)
    run = mixed_run(rack, repetitions=1, **settings)
    assert_only_h1_is_missed(run, 0)


def test_a_pattern_goes_on_after_an_ordinary_case_has_lost_a_host(rack, monkeypatch):
    h1, *_ = rack.add_hosts(3, launcher="standalone")
    due, prepare = [h1], Preparation._prepare

    def kill_before_the_ordinary_case(self, stack):
        if due and not self.case.pattern:
            rack.kill(due.pop())
        return prepare(self, stack)

    monkeypatch.setattr(Preparation, "_prepare", kill_before_the_ordinary_case)
    run = mixed_run(rack, repetitions=2, reconnect_timeout="1s")
    assert len(run.trials) == 4
    assert_only_h1_is_missed(run, 1)


def run_with_another_name(rack, **placement):
    """The entry `again` reaches the machine of h2, but differs from that of h2."""
    rack.add_hosts(2, launcher="standalone")
    known = load_inventory(rack.inventory)
    hosts = known.hosts | {"again": known.hosts["h2"].model_copy(update={"prefix": ("env",)})}
    inventory = known.model_copy(update={"hosts": hosts})
    return socklab.run(**BRIEF, pattern="pairs", repetitions=1, hosts=inventory, out=rack.out, **placement)


@pytest.mark.parametrize("placement", [{}, {"receiver": "h1"}], ids=["ends of an edge", "both send"])
def test_two_names_of_one_machine_are_refused(rack, placement):
    with pytest.raises(InputError, match="h2 and again for two hosts, but they are one machine"):
        run_with_another_name(rack, **placement)


def test_a_second_name_that_comes_late_is_not_admitted(rack, monkeypatch):
    monkeypatch.setattr(attendance, "_FIRST_WAIT_S", 60)
    begin = Runner._begin
    monkeypatch.setattr(
        Runner, "_begin", lambda self: (self._hosts["again"].give_up(HostError("down")), begin(self))
    )
    edges = run_with_another_name(rack).edges
    assert failed_pairs(edges) == {("again", "h1"), ("again", "h2"), ("h1", "again"), ("h2", "again")}
    assert all("one machine" in reason for reason in edges[edges.status == "failed"].reason)
