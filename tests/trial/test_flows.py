"""Flows in a real trial: each is an edge, and all are on one time axis."""

import os
import signal
import time

import pytest

import socklab
from lab import tool
from lab.network import why_no_namespaces
from socklab.drivers.agent import AgentDriver
from socklab.errors import InputError
from socklab.scenario.inventory import Inventory

BRIEF = {"repetitions": 1, "stall_timeout": "60s", "duration": "1500ms"}
PROBE = {"label": "probe", "workload": "paced", "rate": "100/s"}
RATE_BPS = 20e6


def run(folder, where=(), **keys):
    return socklab.run(socklab.Scenario(**BRIEF | keys), out=folder, progress=False, **dict(where))


@pytest.fixture(scope="module")
def contest(tmp_path_factory):
    """Each flow outlasts a machine that stands still for two seconds."""
    if why := why_no_namespaces():
        pytest.skip(f"needs {why}")
    flows = [
        {"label": "first", "congestion": "reno"},
        {"label": "late", "start": "500ms", "stop": "3s"},
        {"label": "back", "direction": "reverse", "stop": "2500ms"},
        {"label": "noise", "workload": "flood", "transport": "udp", "rate": 200, "start": "200ms"},
        PROBE,
        PROBE | {"label": "far", "rtt": "80ms", "transport": "udp"},
    ]
    link = {"rtt": "10ms", "rate": "20 Mbit/s"}
    return run(tmp_path_factory.mktemp("flows"), flow=flows, link=link, duration="4s")


def test_each_flow_is_an_edge(contest):
    edges = contest.edges.set_index("label")
    assert list(edges.index) == ["first", "late", "back", "noise", "probe", "far"]
    assert set(edges.status) <= {"ok", "degraded"}
    assert list(edges.workload) == ["stream", "stream", "stream", "flood", "paced", "paced"]
    assert edges.congestion["first"] == "reno"
    assert edges.start_ns["late"] >= 500e6
    assert edges.start_ns["noise"] >= 200e6
    assert (edges.start_ns <= edges.stop_ns).all()
    assert (edges.stop_ns <= 4e9).all()
    assert edges.rtt_min_ns["probe"] >= 10e6
    assert edges.rtt_min_ns["far"] >= 80e6
    assert edges.sent.sum() == contest.trials.sent[0]
    assert len(contest.roles.groupby(["label", "role"])) == len(contest.roles) == 12


def test_the_series_share_one_axis_and_agree_with_the_edges(contest):
    series, edges = contest.series(), contest.edges.set_index("label")
    assert set(series.interval_ns) == {20e6}
    assert not (series.time_ns % 20_000_000).any()
    for label in ("first", "late", "back"):
        own, edge = series[series.label == label], edges.loc[label]
        assert own.bytes.sum() == pytest.approx(
            edge.goodput_bps * (edge.stop_ns - edge.start_ns) / 8e9, abs=2
        )
        assert own.bytes.sum() <= edge.bytes_received
        assert own.time_ns.min() > edge.start_ns - 20e6
        assert (own.cwnd_bytes > 0).all()
    assert series[series.label == "probe"].rtt_mean_ns.min() >= 10e6
    for label in ("link", "link.reverse"):
        queue = series[series.label == label]
        assert len(queue) == 200
        assert queue.queue_bytes.max() > 0


def test_the_trials_rate_is_what_crossed_the_link_in_its_span(contest):
    series, row = contest.series(), contest.trials.iloc[0]
    forward = series[series.label.isin(["first", "late"])].bytes.sum() * 8 / 4
    noise = contest.edges.set_index("label").loc["noise"]
    noise_bps = noise.goodput_bps * min(noise.elapsed_ns, 4e9 - noise.start_ns) / 4e9
    assert row.elapsed_ns == 4e9
    assert 0 < forward <= RATE_BPS
    assert row.forward_goodput_bps == pytest.approx(forward + noise_bps, abs=100)
    assert row.forward_goodput_bps + row.reverse_goodput_bps == pytest.approx(row.goodput_bps)
    back = series.groupby("label").reverse_bytes.sum()
    assert (back["first"], back["back"]) == (0, series[series.label == "back"].bytes.sum())


def test_what_a_queue_still_holds_of_a_flood_is_no_goodput(tmp_path):
    """The link needs two seconds for what is sent in half a second."""
    if why := why_no_namespaces():
        pytest.skip(f"needs {why}")
    flood = {"workload": "flood", "size": 1000, "rate": "4 Mbit/s"}
    done = run(tmp_path, flow=[flood], link={"rate": "1 Mbit/s", "queue": "3s"}, duration="500ms")
    assert done.trials.received[0] > 0
    assert done.trials.offered_per_s[0] == pytest.approx(done.trials.sent[0] / 0.5)
    assert done.trials.goodput_bps[0] < 1.1e6


def test_a_warm_up_comes_before_the_axis_and_a_background_is_a_flow(tmp_path):
    done = run(
        tmp_path, flow=[PROBE], background={"workload": "paced", "rate": 50}, warmup="300ms", duration=2.5
    )
    edges = done.edges.set_index("label")
    assert edges.scheduled.to_dict() == {
        "probe": pytest.approx(250, abs=1),
        "background": pytest.approx(125, abs=1),
    }
    assert done.trials.background_messages_per_s[0] == edges.messages_per_s["background"]
    assert done.samples().time_ns.min() >= -1e6


def test_no_flow_starts_unless_all_can(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(AgentDriver, "start", lambda driver: started.append(driver))
    row = run(tmp_path, flow=[PROBE, {"label": "odd", "congestion": "nonesuch"}]).trials.iloc[0]
    assert (row.status, started) == ("unsupported", [])
    assert row.reason.startswith("flow odd: ")


def test_flows_need_one_pair_of_hosts(tmp_path):
    hosts = Inventory(hosts={name: {"ssh": "local"} for name in "abc"})
    with pytest.raises(InputError, match="one pair of hosts"):
        socklab.run(
            socklab.Scenario(flow=[PROBE]), hosts=hosts, sender=["a", "b"], receiver="c", out=tmp_path
        )


def test_hosts_whose_clocks_are_a_day_apart_share_the_axis(tmp_path):
    if why := why_no_namespaces():
        pytest.skip(f"needs {why}")
    ahead = [str(tool("unshare", "util-linux")), "-UrfT", "--monotonic", "86400"]
    hosts = Inventory(hosts={"a": {"ssh": "local"}, "b": {"ssh": "local", "prefix": ahead}})
    steady = {"rate": 100, "size": 1000}
    flows = [steady | {"label": "out"}, steady | {"label": "back", "direction": "reverse", "start": "300ms"}]
    done = run(tmp_path, {"hosts": hosts, "sender": "a", "receiver": "b"}, flow=flows, duration="3s")
    edges, arrived = done.edges.set_index("label"), done.series().groupby("label").bytes.sum()
    assert 0 <= edges.start_ns["out"] < 3e9
    assert 250e6 < edges.start_ns["back"] < 3e9
    assert (arrived > 0).all()
    assert (arrived <= edges.bytes_received[arrived.index]).all()


def test_a_late_flow_connects_while_the_others_run(tmp_path, monkeypatch):
    prepare, prepared_ns, endpoints = AgentDriver.prepare, {}, {}

    def note(driver, *arguments):
        prepared_ns.setdefault(driver.endpoint.flow, time.monotonic_ns())
        endpoints[driver.endpoint.flow] = driver.endpoint
        prepare(driver, *arguments)

    monkeypatch.setattr(AgentDriver, "prepare", note)
    done = run(tmp_path, flow=[PROBE, PROBE | {"label": "late", "start": "1s"}])
    assert set(done.edges.status) <= {"ok", "degraded"}
    assert prepared_ns["probe"] < endpoints["probe"].start_at_ns < prepared_ns["late"]


def test_a_flow_that_dies_spoils_the_shares_of_all(tmp_path, monkeypatch):
    start = AgentDriver.start

    def kill(driver):
        if (driver.endpoint.flow, driver.endpoint.role) != ("weak", "sender"):
            return start(driver)
        os.kill(driver.endpoint.pid, signal.SIGSTOP)  # or it might finish first
        start(driver)
        return os.kill(driver.endpoint.pid, signal.SIGKILL)

    monkeypatch.setattr(AgentDriver, "start", kill)
    done = run(tmp_path, flow=[PROBE, PROBE | {"label": "weak"}], duration="300ms")
    assert list(done.edges.status) == ["failed", "failed"]
    assert done.trials.reason[0].startswith("flow weak: sender on local: the agent was killed")


def test_a_stream_that_keeps_a_rate_is_not_shown_as_faster(tmp_path):
    """Its three messages, over a time that lacks the last one's gap, would be well above the rate."""
    edge = run(tmp_path, flow=[{"rate": 1, "start": "300ms"}], duration="2700ms").edges.iloc[0]
    assert 0 < edge.goodput_bps <= 65536 * 8 * (1 + 1e-9)
