"""The private link, with real traffic. Its accuracy is measured in tests/bench/link.py."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import socklab
from lab import SOCKLAB, wait_until
from lab.network import why_no_namespaces
from lab.taps import codes
from socklab.drivers.agent import AgentDriver
from socklab.errors import HostError
from socklab.hosts.link import PrivateLink
from socklab.runner.host_changes import HostChanges
from socklab.scenario.inventory import HostEntry
from socklab.store import StoredRun

QUICK = {"repetitions": 1, "stall_timeout": "30s", "progress": False}


@pytest.fixture
def run(tmp_path):
    if why := why_no_namespaces():
        pytest.skip(f"needs {why}")

    def measure(**settings):
        measure.last = socklab.run(out=tmp_path, **QUICK | settings)
        rows = StoredRun.open(measure.last.folder).rows
        assert not own_links()
        return rows

    return measure


def read_unless_ended(path):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(path).read_bytes()
    return b""


def own_links():
    children = b" ".join(read_unless_ended(task / "children") for task in Path("/proc/self/task").iterdir())
    pids = map(int, children.split())
    return [pid for pid in pids if b"socklab-link\0make" in read_unless_ended(f"/proc/{pid}/cmdline")]


def measured(row):
    """A busy machine may hold the link up, which changes no count."""
    return row["status"] in ("ok", "degraded")


def test_a_plain_link_is_a_veth_pair_and_its_cases_take_turns(run):
    rows = run(link=True, sweep={"mtu": [1000, 9000]}, count=300, work="50us", warmup="5ms", slice="2ms")
    assert [(row["received"], row["link_dropped"], row["slices"] > 1) for row in rows] == [(300, 0, True)] * 2
    roles = run.last.roles
    assert set(roles.interface) == {"socklab0"} and set(roles.host) == {"link-sender", "link-receiver"}
    assert [f"mtu={mtu}" for mtu in roles.path_mtu] == list(roles["case"])


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"transport": "udp", "family": "ipv6", "timeout": "20s"},
        {"workload": "connect"},
        {"workload": "tiered"},
        {"timestamps": True},
    ],
    ids=str,
)
def test_no_round_trip_is_faster_than_the_link(shape, run):
    (row,) = run(link={"rtt": "20ms"}, count=5, warmup=0, **shape)
    assert measured(row) and row["received"] == 5 and row["rtt_min_ns"] >= 20e6


def test_jitter_spreads_the_delay_and_reorders_nothing(run):
    link = {"rtt": "40ms", "jitter": "15ms"}
    (row,) = run(link=link, workload="paced", transport="udp", rate=100, count=100, warmup=0, timeout="20s")
    assert (row["received"], row["reordered"]) == (100, 0)
    assert row["rtt_min_ns"] >= 10e6 and row["rtt_max_ns"] - row["rtt_min_ns"] > 20e6


@pytest.mark.parametrize(
    "shape",
    [
        {"workload": "paced", "rate": 2000},
        {"workload": "paced", "rate": 1000, "size": 4000, "count": 25},
        {"workload": "paced", "rate": 1000, "size": 4000, "count": 25, "family": "ipv6"},
        {"workload": "paced", "rate": 1000, "multicast": True},
        {"workload": "flood", "rate": 5000, "link.rate": "10 Mbit/s"},
        {"workload": "flood", "sender.gso": True, "link.rate": "10 Mbit/s"},
        {"workload": "paced", "rate": 2000, "link.loss_burst": 3, "link.reorder": "10%"},
        {"workload": "flood", "rate": 20_000, "size": 1000, "link.rate": "2 Mbit/s", "link.aqm": "codel"},
        {"workload": "flood", "rate": 20_000, "size": 4000, "link.rate": "8 Mbit/s", "link.aqm": "fq_codel"},
    ],
    ids=str,
)
def test_over_udp_the_link_dropped_exactly_what_was_lost(shape, run):
    """An agent may be held up. Its socket then has room for all requests, and a flood counts its overflow.

    A warm-up has a rate, so that a link that is held up has room for it. A flood's may still fill the queue.
    """
    patience = {"drain": "2s"} if shape["workload"] == "flood" else {"timeout": "2s"}
    link = {"rtt": "2ms", "loss": "5%"}
    warmup = 0 if "sender.gso" in shape else "20ms"
    settings = {"count": 200, "warmup": warmup, "recv_buffer": "200 KiB", "seed": 1} | shape | patience
    (row,) = run(link=link, transport="udp", **settings)
    assert 0 < row["lost"] - (row.get("lost_overflow") or 0) == row["link_dropped"]
    if shape["workload"] == "paced" or not warmup:
        assert row["lost"] < settings["count"]


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_a_trial_that_fails_on_a_link_that_loses_everything_names_the_loss(transport, run):
    (row,) = run(link={"loss": 1}, transport=transport, stall_timeout="1s")
    assert row["status"] == "failed" and "link.loss drops 100% of the packets" in row["reason"]
    assert "firewall" not in row["reason"]


def test_each_direction_has_its_own_loss(run):
    (row,) = run(link={"reverse.loss": 1}, stall_timeout="1s")
    assert "link.reverse.loss drops 100% of the packets on the way back" in row["reason"]


def test_each_direction_has_its_own_rate(run):
    link = {"rate": "1 Gbit/s", "reverse.rate": "100 kbit/s"}
    (row,) = run(link=link, transport="udp", size=1208, count=3, warmup=0, timeout="20s")
    assert row["rtt_min_ns"] >= 100e6
    assert (row["link_rate_bps"], row["link_reverse_rate_bps"]) == (1e9, 1e5)


def test_reordering_loses_nothing(run):
    link = {"rtt": "400ms", "reorder": "20%", "reverse.reorder": 0}
    (row,) = run(
        link=link, workload="flood", count=200, warmup=0, drain="20s", recv_buffer="200 KiB", size=64
    )
    assert row["received"] == 200 and 10 < row["reordered"] < 80


COUNT_MARKS = "cat /proc/net/netstat /proc/net/snmp6"


def marks_that_arrived(text):
    """By the kernel's counters, which count each segment of a merged packet."""
    names, values = (line.split() for line in text.splitlines() if line.startswith("IpExt:"))
    six = re.search(r"Ip6InCEPkts\s+(\d+)", text)
    return int(values[names.index("InCEPkts")]) + int(six[1])


@pytest.mark.parametrize(
    ("aqm", "family", "traffic"),
    [
        ("codel", "ipv4", {"workload": "stream", "congestion": "reno"}),
        ("fq_codel", "ipv6", {"workload": "flood", "tos": 2, "drain": "20s"}),
    ],
)
def test_the_link_marked_exactly_the_packets_that_arrived_marked(aqm, family, traffic, run, tmp_path):
    """At this rate, even TCP's first window stands in the queue for longer than CoDel allows."""
    (row,) = run(
        link={"rate": "500 kbit/s", "queue": "5s", "aqm": aqm, "ecn": True},
        receiver={"teardown": f"{COUNT_MARKS} >{tmp_path}/counters"},
        **traffic,
        size=1400,
        count=30,
        warmup=0,
        family=family,
        allow="commands",
    )
    assert row["received"] == 30
    assert 0 < row["link_marked"] == marks_that_arrived((tmp_path / "counters").read_text())


@pytest.mark.parametrize("warmup", ["50ms", None])
def test_a_trace_starts_with_the_measured_time_and_its_run_opens_without_the_file(warmup, run, tmp_path):
    """The warm-up has the first rate. After that, a request takes 100 ms to send."""
    trace = tmp_path / "trace.csv"
    trace.write_text("time (ms),rate (kbit/s)\n0,1000000\n0.000001,100\n60000,100\n")
    link = {"trace": trace, "reverse.rate": "1 Gbit/s"}
    (row,) = run(link=link, transport="udp", size=1208, count=3, warmup=warmup, timeout="20s")
    assert row["rtt_max_ns"] >= 99e6
    trace.unlink()
    assert "rtt" in socklab.load(run.last.folder).summary().to_csv()


@pytest.mark.parametrize("family", ["-4", "-6"])
def test_each_path_has_its_own_length(family, run):
    link = PrivateLink(socklab.Scenario(link={"rtt": "1ms"}).cases()[0].link, [1500] * 2, 1, [200_000_000])
    try:
        link.connect(HostEntry(ssh="local"))
        sender, _ = link.hosts_for(200_000_000)
        address = link.addresses(200_000_000)[1][family == "-6"]
        probe = (
            "import socket, sys, time\nbegan = time.monotonic()\n"
            "try: socket.create_connection((sys.argv[1], 9))\n"
            "except ConnectionRefusedError: print(time.monotonic() - began)"
        )
        words = [*sender.entry.prefix, sys.executable, "-S", "-c", probe, address]
        assert float(subprocess.run(words, capture_output=True, timeout=60).stdout) >= 0.2
    finally:
        link.close()


def test_the_seed_decides_which_datagrams_are_lost(run):
    def arrived(seed):
        run(
            link={"loss": "20%"},
            workload="paced",
            transport="udp",
            rate=1000,
            count=100,
            warmup="10ms",
            seed=seed,
        )
        sequence = run.last.samples().sequence
        return set(sequence - sequence.min())

    assert arrived(1) == arrived(1) != arrived(2)


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_a_lossy_stream_arrives_intact_and_no_faster_than_the_link(family, run, idle):
    link = {"rtt": "2ms", "rate": "400 Mbit/s", "loss": "0.5%"}
    (row,) = run(
        link=link, workload="stream", count=100, warmup=0, verify=True, family=family, congestion="reno"
    )
    assert measured(row) and row["received"] == 100
    assert row["link_dropped"] > 0 and row["retransmits"] > 0
    if idle:  # a late reader finds bytes waiting
        assert row["goodput_bps"] < 400e6 * 1448 / 1514 * 1.05


def test_the_window_over_the_round_trip_limits_a_small_buffer(run, idle):
    sizes = [65536, 262144]
    sweep = {"receiver.sysctl.net.ipv4.tcp_rmem": [f"4096 {size} {size}" for size in sizes]}
    rows = run(workload="stream", link={"rtt": "50ms"}, congestion="reno", sweep=sweep, duration="600ms")
    for row in rows:
        whole_buffer_bps = int(row["receiver_sysctl_net_ipv4_tcp_rmem"].split()[-1]) * 8 / 0.05
        assert row["goodput_bps"] < whole_buffer_bps
        if idle:  # the kernel keeps up to half of the buffer for its overhead
            assert row["goodput_bps"] > 0.45 * whole_buffer_bps
            assert (row["status"], row["limited_by"]) == ("ok", "receive_window")


def test_a_qdisc_and_an_offload_act_inside_the_link(run, idle):
    sender = {"qdisc": "tbf rate 20mbit burst 16k latency 20ms", "offload": {"tso": False}}
    (row,) = run(workload="stream", link={"rtt": "1ms"}, sender=sender, count=12)
    stored = run.last.roles.set_index("role").loc["sender"]
    assert measured(row) and stored.shared_counters["qdisc.socklab0.overlimits"] > 0
    assert stored.host_settings["offload.tso"]["effective"] is False
    if idle:
        assert row["goodput_bps"] < 20e6 * 1.05


@pytest.fixture
def held_up(monkeypatch):
    """The link stands still for two seconds from just before the first packet."""
    start = AgentDriver.start

    def hold_up(driver):
        if driver.endpoint.role == "sender":
            (pid,) = own_links()
            os.kill(pid, signal.SIGSTOP)
            resumers.append(subprocess.Popen(["sh", "-c", f"sleep 2; kill -CONT {pid}"]))
        start(driver)

    resumers = []
    monkeypatch.setattr(AgentDriver, "start", hold_up)
    yield
    resumers[0].wait()


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_no_datagram_is_lost_while_a_neighbour_is_sought(family, run, held_up):
    link = {"rate": "20 Mbit/s", "queue": "1s"}
    (row,) = run(link=link, workload="flood", size=1400, count=150, warmup=0, drain="20s", family=family)
    assert (row["sent"], row["lost_other"]) == (150, 0)


def test_a_link_that_falls_behind_degrades_the_trial(run, held_up):
    (row,) = run(link={"rtt": "2ms"}, count=20, warmup=0)
    assert row["status"] == "degraded" and "link_behind" in codes(row) and row["link_late_max_ns"] > 2e8


def test_the_report_of_a_long_trial_arrives_whole(run):
    """The log of the queue is at its longest after about eight seconds."""
    (row,) = run(link={"rtt": "1ms"}, sender={"setup": "sleep 7"}, allow="commands", count=3, warmup=0)
    assert measured(row) and row["link_dropped"] == 0


def test_what_setup_left_running_ends_with_the_link(run, tmp_path):
    run(
        link=True,
        setup=f"setsid sleep 600 >/dev/null 2>&1 & echo $! >>{tmp_path}/pids",
        allow="commands",
        count=5,
    )
    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) == 2
    wait_until(lambda: not any(Path(f"/proc/{pid}/ns/net").exists() for pid in pids))


def without_capabilities(*words):
    """In a user namespace of its own, as an ordinary user, and with no tool on the path."""
    return [
        "unshare",
        "--user",
        "--net",  # where no other run has changes to undo, which would take a shell
        "--map-user=1000",
        "--map-group=1000",
        "env",
        "PATH=/nowhere",
        *map(str, words),
    ]


def test_it_needs_neither_root_nor_any_tool(tmp_path):
    if subprocess.run(["unshare", "--user", "true"]).returncode:
        pytest.skip("needs a kernel that allows user namespaces")
    (tmp_path / "s.toml").write_text('link.rtt = "5ms"\ncount = 5\nrepetitions = 1\nstall_timeout = "30s"')
    done = subprocess.run(
        without_capabilities(*SOCKLAB, "run", tmp_path / "s.toml", "--json", "--out", tmp_path),
        capture_output=True,
        text=True,
    )
    (row,) = json.loads(done.stdout)["trials"]
    assert measured(row) and row["rtt_min_ns"] >= 5e6, done.stderr


def test_where_namespaces_are_forbidden_it_is_unsupported(tmp_path):
    if subprocess.run(["unshare", "--user", "true"]).returncode:
        pytest.skip("needs a kernel that allows user namespaces")
    forbid = (
        'echo 0 >/proc/sys/user/max_user_namespaces; echo 0 >/proc/sys/user/max_net_namespaces; exec "$@"'
    )
    words = [*SOCKLAB, "run", "bufferbloat", "--json", "--out", tmp_path]
    done = subprocess.run(
        ["unshare", "--map-root-user", "sh", "-ec", forbid, "sh", *words], capture_output=True
    )
    rows = json.loads(done.stdout)["trials"]
    assert done.returncode == 1 and len(rows) == 5
    assert all(row["status"] == "unsupported" and "allow user namespaces" in row["reason"] for row in rows)


def test_a_run_stops_if_the_machine_around_a_link_cannot_be_put_back(run, monkeypatch):
    attempts = []

    def fail(changes):
        attempts.append(changes)
        raise HostError("net.core.rmem_max was not put back")

    monkeypatch.setattr(HostChanges, "undo", fail)
    with pytest.raises(HostError, match="rmem_max was not put back"):
        run(link=True, count=5, warmup=0, repetitions=3)
    assert len(attempts) == 1
