"""The counters that a trial stores, against what it is known to have done."""

import re
import time

import pytest

import socklab
from lab import tool
from socklab.drivers import agent
from socklab.hosts.facts.network_counters import risen
from socklab.hosts.facts.network_settings import parse_settings

TICK_S = 0.1
"""A thread that waits makes its calls again after so long."""


def own(done):
    return [role["own_counters"] for role in done.roles]


@pytest.mark.parametrize(
    ("settings", "calls"),
    [
        ({}, (2, 2)),
        ({"transport": "udp", "timeout": "20s"}, (2, 2)),
        ({"wait": "epoll"}, (3, 3)),
        (
            {"workload": "flood", "sender.batch": 10, "size": 32, "recv_buffer": "200 KiB", "drain": "20s"},
            (0.1, 1),
        ),
    ],
    ids=str,
)
def test_system_calls_for_each_message(trial, settings, calls):
    began = time.monotonic()
    counted = own(trial(count=200, **settings))
    while_waiting = 3 * (time.monotonic() - began) / TICK_S / 200
    assert [each["messages"] for each in counted] == [200, 200]
    for each, expected in zip(counted, calls, strict=True):
        assert expected <= each["system_calls_per_message"] < expected + 0.25 + while_waiting


@pytest.mark.parametrize(
    "settings",
    [
        {"workload": "connect"},
        {"workload": "rpc", "flows": 4, "engine": "uring"},
        {"workload": "stream", "zerocopy": "sendfile"},
        {"timestamps": True},
    ],
    ids=str,
)
def test_strace_sees_the_same_calls(trial, local_with, needs, tmp_path, settings):
    needs(settings.get("engine", "socket"))
    host = local_with(
        launcher="standalone", prefix=[str(tool("strace")), "-ff", "-o", str(tmp_path / "calls")]
    )
    counted = sum(each["system_calls"] for each in own(trial(on=host, count=300, **settings)))
    # Only a measuring thread sets its timer slack.
    threads = [text for path in tmp_path.glob("calls.*") if "PR_SET_TIMERSLACK" in (text := path.read_text())]
    seen = sum(len(re.findall(r"^(?!clock_gettime)\w+\(", text, re.MULTILINE)) for text in threads)
    assert len(threads) == 2 and counted <= seen < counted + 200


def test_work_is_user_time_and_a_sleeper_is_woken(trial, idle):
    """The kernel only samples how CPU time divides, and may count stolen time in it."""
    sender, receiver = own(trial(count=40, receiver={"work": "3ms"}))
    assert receiver["user_ns"] > 0 and receiver["user_ns"] + receiver["system_ns"] > 0.7 * 40 * 3e6
    if idle:
        assert receiver["user_ns"] > 0.7 * 40 * 3e6 and sender["user_ns"] + sender["system_ns"] < 40e6
    assert sender["wake_ups"] >= 10 and not sender["polls"]
    assert sender["migrations"] == 0 and sender["runnable_ns"] >= 0


def test_the_warm_up_is_counted_with_its_messages(trial):
    done = trial(count=5, warmup=None)  # which lasts until replies have come
    sender, _ = own(done)
    assert sender["messages"] > 5 and sender["sends"] == sender["messages"]


def test_the_kernels_counters_of_each_host(trial, a_to_b):
    done = trial(on=a_to_b, transport="udp", size=4000, response_size=16, count=50, timeout="20s")
    sender, receiver = (role["shared_counters"] for role in done.roles)
    assert (sender["messages"], sender["Udp.OutDatagrams"], sender["Ip.FragCreates"]) == (50, 50, 150)
    assert (receiver["Ip.ReasmReqds"], "Ip.FragCreates" in receiver) == (150, False)


def test_trials_that_take_turns_do_not_count_each_others_traffic(in_turns, a_to_b):
    shape = {"transport": "udp", "count": 400, "work": "50us", "timeout": "20s"}
    small, large = in_turns({"size": 64}, {"size": 4000}, on=a_to_b, **shape)
    assert small.row["slices"] > 1
    plain, cut = (done.roles[0]["shared_counters"] for done in (small, large))
    assert "Ip.FragCreates" not in plain
    # One more request ends the turn.
    assert cut["Ip.FragCreates"] == 3 * (cut["messages"] + 1) < 3 * large.roles[0]["own_counters"]["messages"]


def test_hardware_counters_stop_with_the_warm_up(trial, monkeypatch):
    """A virtual machine may have none, so the kernel's own event for CPU time stands in."""
    monkeypatch.setattr(agent, "HARDWARE_EVENTS", {"task_clock": (1, 1), "absent": (0, 99)})
    _, receiver = own(trial(count=200, warmup=None, receiver={"work": "2ms"}))
    if "error" in receiver["hardware"]:
        pytest.skip(f"the kernel refuses even a software event: {receiver['hardware']['error']}")
    assert list(receiver["hardware"]) == ["task_clock"]
    assert 0 < receiver["hardware"]["task_clock"][0] < receiver["user_ns"] + receiver["system_ns"] - 50 * 2e6
    assert "no warm-up" in own(trial(count=1))[0]["hardware"]["error"]


def test_counters_that_wrap_or_are_reset():
    def reading(segments, established, dropped, drops):
        return {
            "snmp": f"Tcp: MaxConn CurrEstab OutSegs\nTcp: -1 {established} {segments}\n",
            "softnet_stat": f"00000001 {dropped:08x} 00000000\n",
            "qdiscs": [{"interface": "eth0", "kind": "tbf", "root": True, "drops": drops, "overlimits": 0}],
        }

    wrapped = risen(reading(5, 1, 2**32 - 1, 2**32 - 2), reading(9, 7, 1, 1))
    assert wrapped == {"Tcp.OutSegs": 4, "softnet.dropped": 2, "qdisc.eth0.drops": 3}
    assert risen(reading(9, 1, 0, 50), reading(5, 1, 0, 0)) == {}


def test_no_secret_is_stored():
    names = ("ipv4/tcp_fastopen_key", "core/netdev_rss_key", "ipv6/conf/all/stable_secret", "ipv4/tcp_sack")
    assert parse_settings({"files": {f"/proc/sys/net/{name}": "1\n" for name in names}}) == {
        "net.ipv4.tcp_sack": 1
    }


def test_compare_lists_the_qdisc_the_offloads_and_every_sysctl_that_changed(lab):
    def run():
        return socklab.run(count=5, warmup=0, repetitions=1, progress=False, **lab.placement)

    before, again = run(), run()
    assert socklab.compare(before, again).differences == []
    nic = before.manifest["hosts"]["a"]["nic"]
    lab.a.run("sh", "-c", "echo 0 >/proc/sys/net/ipv4/tcp_autocorking")
    lab.a.run("sh", "-c", f"echo 7 >/proc/sys/net/ipv4/neigh/{nic}/ucast_solicit")
    lab.a.run(
        tool("tc", "iproute2"), *f"qdisc add dev {nic} root tbf rate 50mbit burst 32k limit 90000".split()
    )
    lab.a.run(tool("ethtool"), "-K", nic, "tx-udp-segmentation", "off")
    changed = {each.name: (each.old, each.new) for each in socklab.compare(before, run()).differences}
    assert changed == {
        "sender.net.ipv4.tcp_autocorking": (1, 0),
        f"sender.net.ipv4.neigh.{nic}.ucast_solicit": (3, 7),
        "sender.qdisc": ("noqueue", "tbf rate 50 Mbit/s burst 32.0 KiB limit 90000 B"),
        "sender.offload.tx-udp-segmentation": (True, False),
    }
