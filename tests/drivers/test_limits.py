"""Memory, descriptors and ports: the agent stays within them, or says which ran out."""

import re
import resource
import socket
from pathlib import Path

import pytest

from lab import tool
from lab.taps import Tap, codes, counts
from socklab.hosts import open_hosts


@pytest.fixture
def peak_bytes(trial, local):
    """Runs a trial, and returns the most memory that any of its agents ever held."""

    def run(**settings):
        def look(tap, role, head):
            if head["type"] == "result":
                status = Path(f"/proc/{tap.pids[role]}/status").read_text()
                peaks.append(int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024)

        peaks = []
        done = trial(on=Tap(local, look), **settings)
        assert done.row["received"] > 0
        assert len(peaks) == len(done.roles)
        return max(peaks)

    return run


@pytest.mark.parametrize(
    "shape",
    [
        {"workload": "rpc", "transport": "unix", "depth": 512},
        {"workload": "flood", "size": 24, "gso": True, "gro": True},
    ],
    ids=["rpc", "flood"],
)
def test_memory_does_not_grow_with_the_messages(peak_bytes, shape):
    assert peak_bytes(count=3_000_000, **shape) - peak_bytes(count=200_000, **shape) < 1e6


@pytest.mark.parametrize(
    "shape",
    [
        *({"workload": workload} for workload in ("pingpong", "flood", "stream", "rpc", "connect", "tiered")),
        {"workload": "paced", "transport": "udp", "rate": 10_000_000},
    ],
    ids=lambda shape: shape["workload"],
)
def test_an_agent_stays_under_64_mb_by_default(peak_bytes, shape):
    assert peak_bytes(count=20, **shape) < 64e6


@pytest.mark.parametrize(
    "shape",
    [{"workload": "rpc"}, {"workload": "stream", "engine": "uring", "size": 100, "transport": "unix"}],
    ids=["rpc", "stream"],
)
def test_ten_thousand_flows_work(trial, needs, shape):
    needs(shape.get("engine", "socket"))
    row = trial(flows=10_000, count=20_000, verify=True, **shape).row
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 10_100:
        assert "descriptor limit" in row["reason"]
    else:
        assert counts(row, "status", "received") == ("ok", 20_000)


def test_flows_beyond_the_descriptor_limit_get_a_clear_message(trial, local_with):
    host = local_with(prefix=[str(tool("prlimit", "util-linux")), "--nofile=100:1000"])
    assert trial(on=host, workload="rpc", flows=500, count=500).row["received"] == 500
    row = trial(on=host, workload="rpc", flows=10_000, count=1).row
    assert row["status"] == "unsupported"
    assert "the limit is 1000" in row["reason"]
    assert "ulimit -Hn" in row["reason"]


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_more_flows_than_local_ports_say_so(trial, bare_lab, transport):
    few = bare_lab.add_host("a")
    few.run("sh", "-c", "echo 40000 40099 >/proc/sys/net/ipv4/ip_local_port_range")
    with open_hosts(["a"], bare_lab.inventory) as hosts:
        row = trial(on=hosts["a"], workload="rpc", transport=transport, flows=200, count=200).row
    assert row["status"] == "failed" and "the host ran out of local ports" in row["reason"]


def test_connect_survives_running_out_of_ports_and_says_so(trial, bare_lab):
    Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("40000 40001")  # of this namespace alone
    connect = {"workload": "connect", "port": 5000, "sender": {"threads": 6}, "work": "2ms"}
    row = trial(count=60, **connect).row
    assert counts(row, "status", "sent", "received") == ("degraded", 60, 60)
    assert "out_of_ports" in codes(row)

    with (
        socket.create_server(("127.0.0.1", 40000), reuse_port=False),
        socket.create_server(("127.0.0.1", 40001)),
    ):
        row = trial(duration="1s", **connect).row
    assert row["status"] == "failed"
    assert "ran out of local ports" in row["reason"]
