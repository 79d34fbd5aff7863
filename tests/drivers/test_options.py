"""Each option is in effect and stored, or the trial says why not."""

import contextlib
import random
import socket
from pathlib import Path

import pytest

import socklab
from lab import tool
from lab.taps import Tap, at, codes, counts, went_well
from socklab.hosts import open_hosts
from socklab.trial import Placement


@pytest.mark.parametrize(("key", "sysctl"), [("recv_buffer", "rmem_max"), ("send_buffer", "wmem_max")])
def test_a_buffer_above_the_kernels_cap_is_stored_and_flagged(trial, key, sysctl):
    cap = int(Path("/proc/sys/net/core", sysctl).read_text())
    if cap >= 1 << 30:
        pytest.skip(f"net.core.{sysctl} allows the largest buffer")
    done = trial(transport="udp", count=5, receiver={key: cap + 1000}, sender={key: cap})
    assert [role["options"][key] for role in done.roles] == [
        {"requested": cap, "effective": cap, "capped": False},
        {"requested": cap + 1000, "effective": cap, "capped": True},
    ]
    assert (done.row["status"], codes(done.row)) == ("degraded", {"buffer_capped"})
    assert sysctl in done.row["warnings"][0]["remedy"]


@pytest.mark.parametrize("workload", ["pingpong", "connect"])
@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_socket_options_are_read_back_at_both_ends(trial, workload, family):
    asked = {"nodelay": False, "congestion": "reno", "tos": 32, "send_buffer": 50_000, "recv_buffer": 60_000}
    done = trial(workload=workload, family=family, count=3, **asked)
    assert done.row["status"] == "ok"
    for role in done.roles:
        assert {key: role["options"][key]["effective"] for key in asked} == asked


@pytest.mark.parametrize(("direction", "source"), [("forward", 0), ("reverse", 1)])
def test_a_corked_stream_joins_its_messages_into_few_segments(trial, direction, source):
    done = trial(workload="stream", direction=direction, size=100, count=2000, cork=True)
    assert (done.row["status"], done.row["received"]) == ("ok", 2000)
    assert done.roles[source]["options"]["cork"]["effective"] is True
    assert "cork" not in done.roles[1 - source]["options"]
    assert done.roles[source]["evidence"]["data_segments_sent"] < 50


def test_an_option_that_the_kernel_alters_or_refuses_is_reported(trial):
    assert codes(trial(tos=3, count=3).row) == {"option_altered"}
    for settings, named in (({"congestion": "nonesuch"}, "congestion"), ({"cpus": [4000]}, "CPU 4000")):
        row = trial(count=3, **settings).row
        assert (row["status"], named in row["reason"]) == ("unsupported", True)


def test_busy_poll_is_in_effect_or_refused(trial):
    done = trial(busy_poll="20us", count=3)
    if done.row["status"] == "unsupported":
        assert "CAP_NET_ADMIN" in done.row["reason"]
    else:
        assert [role["options"]["busy_poll_ns"]["effective"] for role in done.roles] == [20_000, 20_000]


def test_threads_run_on_the_cpus_named_and_by_default_apart(trial, local):
    first, last = local.cpus[0], local.cpus[-1]
    done = trial(count=3, sender={"cpus": [last]}, receiver={"cpus": [first]})
    assert [thread["cpu"] for thread in done.threads] == [last, first]
    assert len({thread["cpu"] for thread in trial(count=3).threads}) == min(2, len(local.cpus))
    assert [role["cpus"] for role in trial(count=3, cpus="none").roles] == [None, None]


def listening_below_the_ephemeral_ports():
    """The kernel gives no such port to another test, once this socket has let go of it."""
    lowest = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    for port in random.sample(range(1024, lowest), 100):
        with contextlib.suppress(OSError):
            return socket.create_server(("127.0.0.1", port))
    pytest.fail("no port is free")


def test_a_fixed_port_is_used_again_at_once_and_a_taken_one_is_named(trial, local):
    with listening_below_the_ephemeral_ports() as taken:
        port = taken.getsockname()[1]
        row = trial(port=port, count=3).row
    assert (row["status"], "choose another `port`" in row["reason"]) == ("failed", True)
    host = Tap(local)
    for _ in range(2):
        assert (trial(on=host, workload="connect", port=port, count=3).row["status"], host.port) == (
            "ok",
            port,
        )


@pytest.mark.parametrize("transport", ["tcp", "udp"])
@pytest.mark.parametrize(
    "options",
    [{}, {"sqpoll": True}, {"registered_buffers": True}, {"multishot": False, "registered_buffers": True}],
    ids=str,
)
def test_the_io_uring_features_in_effect_are_stored(trial, local, needs, transport, options):
    needs("uring")

    def look(tap):
        names = (task.read_text() for task in Path(f"/proc/{tap.pids['receiver']}/task").glob("*/comm"))
        pollers.extend(name for name in names if name.startswith("iou-sqp"))

    pollers = []
    host = Tap(local, at("sender", "result", look) if transport == "udp" else at("sender", "start", look))
    done = trial(on=host, engine="uring", transport=transport, count=20, verify=True, **options)
    assert counts(done.row, "status", "received") == ("ok", 20)
    expected = {"sqpoll": False, "registered_buffers": False, "multishot": True} | options
    for role in done.roles:
        assert {key: role["features"][key] for key in expected} == expected
    if transport == "udp":
        assert len(pollers) == expected["sqpoll"]


def test_the_family_and_the_tos_are_those_on_the_wire(trial, lab, a_to_b):
    rules = {
        "ipv4": lab.count(lab.a, lab.b, "meta l4proto udp ip dscp cs1"),
        "ipv6": lab.count(lab.a, lab.b, "meta l4proto udp ip6 dscp cs1"),
    }
    for family, count in (("ipv4", 10), ("ipv6", 20)):
        row = trial(on=a_to_b, transport="udp", family=family, tos=32, count=count, timeout="30s").row
        assert counts(row, "status", "received") == ("ok", count)
    assert {family: rule.packets for family, rule in rules.items()} == {"ipv4": 10, "ipv6": 20}

    row = trial(on=a_to_b, workload="flood", size=2000, gso=True, count=100).row
    assert (row["status"], "MTU" in row["reason"]) == ("unsupported", True)


def test_each_multicast_receiver_has_its_own_result(trial, lab, roomy):
    lossy = lab.add_host("c")
    rule = "udp length 72 numgen inc mod 10 == 9 drop"
    chain = "add table inet t; add chain inet t c { type filter hook input priority 0; }"
    lossy.run(str(tool("nft", "nftables")), f"{chain}; add rule inet t c {rule}")
    with open_hosts(["a", "b", "c"], lab.inventory) as hosts:
        shape = {"transport": "udp", "size": 64, "rate": 2000, "count": 100, "recv_buffer": roomy}
        shape["on"] = Placement([hosts["a"]], [hosts["b"], hosts["c"]])
        for settings in (
            {"workload": "flood", "multicast": True, "drain": "1500ms"},
            {"workload": "flood", "multicast": "ff15::77", "drain": "1500ms"},
            {"workload": "paced", "multicast": True, "timeout": "1500ms", "drain": 0},
        ):
            done = trial(**shape, **settings)
            assert counts(done.row, "sent", "received", "lost") == (200, 190, 10)
            receivers = [counts(role, "host", "sent", "received", "lost") for role in done.roles[1:]]
            assert receivers == [("b", 100, 100, 0), ("c", 100, 90, 10)]
            # The last datagram is dropped, so a sender that stands still before it leaves a long silence.
            assert went_well(done.row, "rate_missed", "messages_lost", "delivery_stopped")


def test_a_flood_sizes_only_the_buffers_that_it_uses(trial):
    done = trial(workload="flood", count=5, send_buffer=50_000, recv_buffer=60_000)
    keys = ("send_buffer", "recv_buffer")
    asked = [[role["options"][key]["requested"] for key in keys] for role in done.roles]
    assert asked == [[50_000, None], [None, 60_000]]
    for role, other, key in zip(("receiver", "sender"), ("sender", "receiver"), keys, strict=True):
        with pytest.raises(socklab.InputError, match=f"in flood only on the {other}"):
            trial(workload="flood", **{role: {key: 50_000}})
