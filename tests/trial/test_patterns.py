"""A pattern measures each of its edges once in a trial, and an edge fails alone."""

import contextlib
import itertools
import os
import queue
import signal
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

import socklab
from socklab.drivers.agent import AgentDriver
from socklab.errors import InputError
from socklab.hosts.agent.host_agents import Agents
from socklab.hosts.shared_agents import SharedAgents
from socklab.runner.plan import Request, make_plan
from socklab.runner.preview import preview
from socklab.scenario.inventory import Inventory
from socklab.settings.patterns import steps_of
from socklab.store import StoredRun
from socklab.workloads.stream import goodput

PATTERNS = ("pairs", "permutation", "incast", "all-to-all")
BRIEF = {"repetitions": 1, "warmup": "10ms", "stall_timeout": "60s"}


def inventory(hosts):
    return Inventory(hosts={f"h{number}": {"ssh": "local"} for number in range(1, hosts + 1)})


def plan(tmp_path, hosts, senders=(), receivers=(), **settings):
    return make_plan(Request(None, settings, inventory(hosts), senders, receivers, None, tmp_path, {}, None))


@pytest.fixture
def run(tmp_path):
    return lambda hosts=3, receiver=None, **keys: socklab.run(
        socklab.Scenario(**BRIEF | keys), hosts=inventory(hosts), receiver=receiver, out=tmp_path
    )


def by_hosts(edges, column):
    return {(row.sender_host, row.receiver_host): getattr(row, column) for row in edges.itertuples()}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(
    ("senders", "receivers"), [("abcde", "edcba"), ("ab", "cde"), ("abcd", "ce"), ("abc", "a")]
)
def test_each_sender_meets_each_other_receiver_once(pattern, senders, receivers):
    steps = steps_of(pattern, senders, receivers)
    wanted = [(one, other) for one, other in itertools.product(senders, receivers) if one != other]
    assert sorted(edge for step in steps for edge in step) == sorted(wanted)
    for step in steps:
        sending, receiving = (len(set(side)) for side in zip(*step, strict=True))
        assert {
            "pairs": len(step) == 1,
            "permutation": sending == receiving == len(step),
            "incast": receiving == 1,
            "all-to-all": len(steps) == 1,
        }[pattern]


def test_a_permutation_never_loads_both_directions_of_a_link_at_once():
    for count in (3, *range(5, 17), 64, 128):
        hosts = list(range(count))
        steps = steps_of("permutation", hosts, hosts)
        assert sorted(itertools.chain(*steps)) == list(itertools.permutations(hosts, 2))
        for step in steps:
            assert [sorted(side) for side in zip(*step, strict=True)] == [hosts, hosts]
            assert not set(step) & {edge[::-1] for edge in step}


def test_a_dry_run_counts_the_steps_and_their_time(tmp_path):
    text = preview(plan(tmp_path, 64, pattern="permutation"))
    assert "3 trials to run, about 2:12" in text
    assert "permutation: 4,032 edges in 63 steps" in text


@pytest.mark.parametrize(
    ("senders", "receivers", "expected"),
    [
        ((), (), ("h1 h2 h3", "h1 h2 h3")),
        ((), ("H2",), ("h1 h3", "h2")),
        (("h1", "h3", "h1"), (), ("h1 h3", "h1 h3")),
        (("h1",), ("h3",), ("h1", "h3")),
    ],
)
def test_the_hosts_are_those_given_or_the_inventory(senders, receivers, expected, tmp_path):
    made = plan(tmp_path, 3, senders, receivers, pattern="incast")
    assert (" ".join(made.senders), " ".join(made.receivers)) == expected


@pytest.mark.parametrize(
    ("hosts", "settings", "message"),
    [
        (1, {}, "needs two hosts or more"),
        (0, {}, "needs two hosts or more"),
        (129, {}, "at most 128 hosts"),
        (33, {"pattern": "All to all"}, "1,056 edges at once, and the limit is 1,024"),
        (3, {"pattern": "permutaton"}, "did you mean 'permutation'"),
        (3, {"pattern": "incast", "port": 5000}, "a port for each sender"),
        (3, {"workload": "flood", "multicast": True}, "multicast"),
        (3, {"workload": "stream", "tool": "iperf3"}, "measures one pair"),
        (3, {"link": {"rtt": "1ms"}}, r"with a \[link\]"),
        (3, {"slice": "5ms"}, "cannot pause together"),
    ],
)
def test_what_cannot_run_is_refused_with_its_cause(hosts, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        plan(tmp_path, hosts, **{"pattern": "pairs"} | settings)


def test_an_entry_that_was_copied_and_not_changed_is_refused(tmp_path):
    hosts = Inventory(hosts={"a": {"ssh": "node1"}, "b": {"ssh": "node2"}, "c": {"ssh": "node2"}})
    with pytest.raises(InputError, match=r"b and c for two hosts, but .* the same \(ssh node2\)"):
        make_plan(Request(None, {"pattern": "pairs"}, hosts, (), (), None, tmp_path, {}, None))


@pytest.mark.parametrize(
    ("pattern", "settings"),
    [
        ("pairs", {}),
        ("permutation", {"workload": "stream", "direction": "both"}),
        ("incast", {"workload": "flood", "rate": 2000, "drain": "30s"}),
        ("all-to-all", {"workload": "rpc", "flows": 2}),
        ("permutation", {"workload": "paced", "rate": 2000, "timestamps": True}),
        ("permutation", {"workload": "connect", "tls": True}),
        ("incast", {"workload": "tiered"}),
        ("permutation", {"transport": "shm"}),
        ("all-to-all", {"workload": "paced", "rate": 20, "background": {"workload": "flood", "rate": 200}}),
    ],
)
def test_each_edge_has_its_own_count_and_the_trial_their_sum(pattern, settings, run):
    done = run(pattern=pattern, count=20, **settings)
    (row,), edges = done.trials.to_dict("records"), done.edges.query("label == 'main'")
    assert row["status"] in ("ok", "degraded"), row["reason"]
    each = 40 if "direction" in settings else 20
    assert by_hosts(edges, "received") == dict.fromkeys(itertools.permutations(("h1", "h2", "h3"), 2), each)
    assert (row["pattern"], row["sent"], row["received"], row["lost"]) == (pattern, 6 * each, 6 * each, 0)
    if "rtt_max_ns" in edges:
        assert (row["rtt_min_ns"], row["rtt_max_ns"]) == (edges.rtt_min_ns.min(), edges.rtt_max_ns.max())
        assert row["rtt_mean_ns"] == pytest.approx(edges.rtt_mean_ns.mean())
        assert edges.rtt_p50_ns.min() * 0.99 <= row["rtt_p50_ns"] <= edges.rtt_p50_ns.max() * 1.01


def test_a_step_begins_at_one_moment_and_its_rates_add_up(tmp_path, monkeypatch):
    moments, begin = [], AgentDriver.begin_measuring

    def note(driver, *arguments):
        moments.append(driver.endpoint.measure_at_ns)
        begin(driver, *arguments)

    monkeypatch.setattr(AgentDriver, "begin_measuring", note)
    scenario = socklab.Scenario(pattern="incast", duration="300ms", repetitions=1, stall_timeout="60s")
    done = socklab.run(scenario, hosts=inventory(3), out=tmp_path)
    assert len(moments) == 12
    assert all(len(set(moments[first : first + 4])) == 1 for first in (0, 4, 8))
    totals = done.edges.groupby("step").messages_per_s.sum()
    assert done.trials.messages_per_s[0] == pytest.approx(totals.mean())


def test_agents_grow_with_the_hosts_and_not_with_the_edges(run, monkeypatch):
    started, start = Counter(), Agents.start

    def count(agents, role, *arguments, **keys):
        started[role] += 1
        return start(agents, role, *arguments, **keys)

    monkeypatch.setattr(Agents, "start", count)
    assert len(run(4, pattern="permutation", workload="flood", count=5).edges) == 12
    assert (started["sender"], started["receiver"]) == (4, 4)


def test_an_agent_that_dies_in_a_step_costs_only_its_edge_of_that_step(run, monkeypatch):
    start, killed = AgentDriver.start, []

    def kill_once(driver):
        if (driver.endpoint.role, driver.endpoint.host.name) == ("sender", "h3") and not killed:
            killed.append(os.kill(driver.endpoint.pid, signal.SIGKILL))
        start(driver)

    monkeypatch.setattr(AgentDriver, "start", kill_once)
    done = run(pattern="incast", workload="stream", count=20)
    statuses = by_hosts(done.edges, "status")
    assert statuses.pop(("h3", "h1")) == "failed"
    assert set(statuses.values()) <= {"ok", "degraded"}
    assert "sender on h3: the agent was killed" in by_hosts(done.edges, "reason")["h3", "h1"]
    assert done.trials.reason[0].startswith("1 of 6 edges failed")


def test_the_survivors_of_an_incast_are_measured_again_without_the_sender_that_died(run, monkeypatch):
    begin, measuring = AgentDriver.begin_measuring, []

    def kill_h3(driver, *arguments):
        if (end := driver.endpoint).role == "sender":
            measuring.append(end.host.name)
            if end.host.name == "h3":
                return os.kill(end.pid, signal.SIGKILL)
        return begin(driver, *arguments)

    monkeypatch.setattr(AgentDriver, "begin_measuring", kill_h3)
    done = run(receiver="h1", pattern="incast", workload="paced", rate=500, count=20, warmup=None)
    assert by_hosts(done.edges, "received")["h2", "h1"] == 20
    assert by_hosts(done.edges, "status")["h3", "h1"] == "failed"
    assert (len(done.edges), sorted(measuring)) == (2, ["h2", "h2", "h3"])


def test_the_senders_of_an_incast_have_their_series_over_the_span_of_their_rates():
    times_ns = np.arange(11) * 20e6
    totals = {"early": np.minimum(np.arange(11), 5) * 100.0, "late": np.maximum(np.arange(11), 5) * 300.0}
    joint = goodput.Delivery(times_ns, sum(totals.values()), totals, 2, 9, 0, False, np.inf)
    groups = [SimpleNamespace(senders=[name], shared_span={"forward": joint}) for name in totals]
    assert [goodput.shared_series(group) for group in groups] == [
        {"series_interval_ns": 20_000_000, "series_bytes": [100, 100, 100, 0, 0, 0, 0]},
        {"series_interval_ns": 20_000_000, "series_bytes": [0, 0, 0, 300, 300, 300, 300]},
    ]


def test_the_series_of_an_incast_is_the_sum_of_those_of_its_senders(run, monkeypatch):
    planted = {"series_interval_ns": 50_000_000, "series_bytes": [3000, 1000]}
    monkeypatch.setattr(goodput, "shared_series", lambda _: planted)
    done = run(receiver="h1", pattern="incast", workload="stream", count=500)
    assert [list(each) for each in done.edges.series_bytes] == [[3000, 1000]] * 2
    series = StoredRun.open(done.folder).table("series").to_pandas()
    assert (series.interval_ns.sum(), series.bytes.sum(), series.warmup_bytes.sum()) == (10**8, 8000, 0)


def test_a_frame_that_crosses_the_end_of_its_part_does_not_end_the_agent(local):
    with contextlib.closing(SharedAgents(60)) as shared:
        shared.answer_for(local)
        part = shared.part(local, "sender", "", queue.SimpleQueue(), {}, None)
        part.close()
        part.send({"type": "measure", "duration_ns": 0})
        assert local.network.route("", "127.0.0.1", fresh=True)["interface"] == "lo"


def test_what_no_edge_supports_is_unsupported(run):
    done = run(pattern="permutation", engine="rio", count=5)
    assert set(done.edges.status) == set(done.trials.status) == {"unsupported"}


def test_each_edge_loses_what_the_firewall_dropped(rack):
    h1, h2, h3 = rack.add_hosts(3)
    rules = ((h1, 7), (h3, 11))
    counters = {(host.name, "h2"): rack.drop(host, h2, "udp length 72", every=n) for host, n in rules}
    scenario = socklab.Scenario(
        pattern="all-to-all", workload="flood", size=64, count=100, drain="2s", **BRIEF | {"warmup": 0}
    )
    lost = by_hosts(socklab.run(scenario, **rack.placement).edges, "lost")
    assert all(counter.packets for counter in counters.values())
    assert lost == dict.fromkeys(lost, 0) | {edge: counter.packets for edge, counter in counters.items()}


def test_a_link_that_takes_no_connection_fails_alone(rack):
    h1, h2, _ = rack.add_hosts(3, separate=True)
    rack.drop(h1, h2, "tcp flags == syn")
    scenario = socklab.Scenario(pattern="permutation", count=20, **BRIEF | {"stall_timeout": "5s"})
    statuses = by_hosts(socklab.run(scenario, **rack.placement).edges, "status")
    assert statuses == dict.fromkeys(statuses, "ok") | {("h1", "h2"): "failed"}
