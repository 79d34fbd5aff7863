"""rsockets, SMC-R and librspreload on Soft-RoCE, in a guest: `make test-rdma`."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import socklab
from lab import SOCKLAB, wait_until
from lab.taps import Tap, at
from rdma.guest import GUEST_MARKS, parts
from rdma.guest.machine import ADDRESSES, NO_RDMA_ADDRESS, Guest
from rdma.trials import outcome, run, warnings
from socklab.doctor.rdma import check_rdma
from socklab.hosts import open_hosts
from socklab.trial import Placement, conformance, run_trial

pytestmark = [pytest.mark.rdma, *GUEST_MARKS]


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    parts.new_rdma_core(), parts.old_rdma_core()  # the guest caches the folders that it has seen
    with Guest(tmp_path_factory.mktemp("guest")) as booted:
        yield booted
        print(booted.console())


@pytest.fixture(scope="module")
def inventory(guest, tmp_path_factory):
    """`a` and `b` have rdma-core 65, `old-a` and `old-b` 44.

    `plain` has an address without RDMA, and `cramped` may lock little memory.
    """
    folder = tmp_path_factory.mktemp("hosts")
    # The prefix's other libraries must not take the place of those that Python was built with.
    (folder / "librdmacm.so.1").symlink_to(parts.new_rdma_core() / "lib/librdmacm.so.1")
    for needed in ("libibverbs.so.1", "libnl-3.so.200", "libnl-route-3.so.200"):
        (folder / needed).symlink_to(parts.new_rdma_core() / "lib" / needed)
    new, (_, old) = {"LD_LIBRARY_PATH": folder}, parts.old_rdma_core()
    entries = {name: (addresses, new) for name, addresses in ADDRESSES.items()}
    entries |= {f"old-{name}": (addresses, old) for name, addresses in ADDRESSES.items()}
    entries["plain"] = ([NO_RDMA_ADDRESS], new)
    entries["cramped"] = entries["a"]
    cramping = ["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"]
    with (folder / "hosts.toml").open("w") as file:
        for name, (addresses, env) in entries.items():
            prefix = [*guest.prefix, "env", *(f"{key}={value}" for key, value in env.items())]
            prefix += cramping * (name == "cramped")
            file.write(f'[hosts.{name}]\nssh = "local"\n')
            file.write(f"address = {json.dumps(addresses)}\nprefix = {json.dumps(prefix)}\n")
    return folder / "hosts.toml"


@pytest.fixture(scope="module")
def hosts(inventory):
    with open_hosts(["a", "b", "old-a", "old-b", "plain", "cramped"], inventory) as opened:
        yield opened


@pytest.fixture
def pair(hosts):
    return hosts["a"], hosts["b"]


@pytest.fixture
def ways():
    """The settings of each way onto RDMA."""
    preload = str(parts.new_rdma_core() / "lib/rsocket/librspreload.so")
    return {"rsocket": {"transport": "rsocket"}, "smc": {"transport": "smc"}, "preload": {"preload": preload}}


SHAPES = {
    "pingpong": {"count": 200},
    "stream": {"count": 60, "threads": 2},
    "rpc": {"count": 320, "threads": 16, "size": 16},
    "tiered": {"count": 100, "flows": 4, "receiver": {"threads": 2}, "backend": {"calls": 2}},
}


def assert_went_by_rdma(trial, path, count):
    assert outcome(trial) == ("ok", None), trial.row["reason"]
    assert (trial.row["path"], trial.row["sent"], trial.row["received"]) == (path, count, count)
    assert "rdma_software_device" in warnings(trial)
    # All that is left for TCP is to make and to close the connections on which SMC shakes hands.
    assert trial.row["kernel_share"] <= (0 if path == "rsocket" else 0.2)
    for role in trial.roles:
        evidence = role["evidence"]
        assert evidence["namespace"]["tcp_segments_sent"] <= (0 if path == "rsocket" else count)
        assert evidence["sockets"].keys() == {path}
        assert sum(device["counters"]["rcvd_pkts"] for device in evidence["devices"].values()) >= count / 2
        if path == "rsocket":  # SMC spreads its connections over both devices
            assert list(evidence["devices"]) == [f"rxe-{role['host']}"]


@pytest.mark.parametrize(
    ("way", "workload"),
    [(way, workload) for way in ("rsocket", "smc") for workload in SHAPES]
    + [("preload", "pingpong"), ("preload", "stream")],
)
def test_a_workload_goes_by_rdma_and_not_by_tcp(hosts, pair, ways, way, workload):
    trial = run(*pair, hosts["a"], workload=workload, **ways[way], **SHAPES[workload])
    path = "smc-r" if way == "smc" else "rsocket"
    assert_went_by_rdma(trial, path, SHAPES[workload]["count"])
    assert trial.row.get("retransmits") is None
    if workload == "tiered":
        assert trial.row["backend_received"] == 200
        assert trial.roles[1]["evidence"]["backend"]["sockets"] == {path: 2}


@pytest.mark.parametrize("transport", ["rsocket", "smc"])
def test_every_wait_conforms(pair, transport):
    """One workload for each wait, in turn: the rest of the matrix is the socket engine's own."""
    cases = [
        c for c in conformance.cases(pair[0].capabilities, 1 << 16, fabric=True) if f"={transport} " in c.name
    ]
    by_cell = {(case.columns()["wait"], case.workload): case for case in cases}
    cells = [("block", "paced"), ("hybrid", "stream"), ("spin", "pingpong")]
    for cell in cells + [("epoll", "rpc")] * (transport == "smc"):
        case = by_cell[cell]
        assert conformance.breaches(case, run_trial(case, Placement([pair[0]], [pair[1]]), 0)) == [], (
            case.name
        )


def test_both_ends_of_a_stream_may_finish_at_once(pair):
    """Over rsockets, two half-closes that cross tear the connection down with data still on its way."""
    settings = {"workload": "stream", "transport": "rsocket", "direction": "both", "flows": 8, "size": 16}
    for _ in range(3):
        trial = run(*pair, **settings, count=60, wait="hybrid", warmup="2ms")
        assert (outcome(trial), trial.row["received"]) == (("ok", None), 120)


def test_rsockets_connect_over_ipv6(pair):
    assert_went_by_rdma(run(*pair, workload="pingpong", transport="rsocket", family="ipv6"), "rsocket", 200)


def test_rsockets_take_their_sizes(pair):
    sizes = {"rdma_send_queue": 64, "rdma_recv_queue": 32, "rdma_inline": 128, "send_buffer": 32768}
    trial = run(*pair, workload="pingpong", transport="rsocket", **sizes)
    assert_went_by_rdma(trial, "rsocket", 200)
    for role in trial.roles:
        assert {name: role["options"][name]["effective"] for name in sizes} == sizes
        assert role["evidence"]["library"].endswith(".65.0")


def test_a_queue_that_was_resized_degrades_the_trial(pair):
    status, reason = outcome(run(*pair, workload="pingpong", transport="rsocket", count=5, rdma_send_queue=1))
    assert status == "degraded"
    assert "rdma_send_queue is 16, though 1 was asked for" in reason


def test_an_address_without_rdma_and_epoll_are_unsupported(hosts, pair):
    status, reason = outcome(run(hosts["plain"], hosts["plain"], workload="pingpong", transport="rsocket"))
    assert (status, f"{NO_RDMA_ADDRESS} is on no RDMA device" in reason) == ("unsupported", True), reason
    status, reason = outcome(run(*pair, workload="pingpong", transport="rsocket", wait="epoll"))
    assert (status, "epoll cannot watch" in reason) == ("unsupported", True), reason


def assert_fell_back(trial):
    assert trial.row["status"] == "failed"
    assert "1 of 1 sockets went by tcp" in trial.row["reason"]
    assert "rdma_fallback" in warnings(trial)
    assert (trial.row["path"], trial.row["received"]) == ("tcp", 200)
    assert trial.row["kernel_share"] > 0.99
    assert trial.roles[0]["evidence"]["namespace"]["tcp_segments_sent"] >= 200


def test_a_fallback_of_rsocket_is_caught(pair, library):
    assert_fell_back(run(*pair, workload="pingpong", transport="rsocket", rdma_library=library("tcp_rdmacm")))


def test_a_fallback_of_smc_is_caught_with_the_kernels_reason(guest, pair):
    with guest.without_enterprise_id():
        trial = run(*pair, workload="pingpong", transport="smc")
    assert_fell_back(trial)
    assert "no enterprise id in common (0x03030000)" in trial.row["reason"]
    assert "smcr ueid add" in warnings(trial)["rdma_fallback"]["remedy"]


def test_a_fallback_of_librspreload_is_caught(guest, pair, ways):
    """For a user who may not open the connection manager, the library takes TCP without a word."""
    guest.run("mv", "/dev/infiniband/rdma_cm", "/dev/hidden")
    try:
        assert_fell_back(run(*pair, workload="pingpong", **ways["preload"]))
        status, reason = outcome(run(*pair, workload="pingpong", transport="rsocket"))
    finally:
        guest.run("mv", "/dev/hidden", "/dev/infiniband/rdma_cm")
    assert status == "unsupported"
    assert "/dev/infiniband" in reason


@pytest.mark.parametrize(
    ("way", "workload", "victim"),
    [("rsocket", "pingpong", "receiver"), ("smc", "stream", "receiver"), ("preload", "stream", "sender")],
)
def test_a_killed_peer_ends_the_trial(guest, pair, ways, way, workload, victim):
    def packets():
        time.sleep(0.5)  # each look starts a process in the guest
        return int(guest.run("cat", "/sys/class/infiniband/rxe-a/ports/1/hw_counters/sent_pkts"))

    before = packets()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, *pair, workload=workload, duration="1h", **ways[way])
        wait_until(lambda: running.done() or packets() > before + 200, timeout_s=300)
        listing = guest.run(
            "sh", "-c", f"grep -ls -e '--id=[{victim[0]}]{victim[1:]}-' /proc/[0-9]*/cmdline; true"
        )
        (pid,) = (line.split("/")[2] for line in listing.split())
        guest.run("sh", "-c", f"kill -9 {pid}")
        status, reason = outcome(running.result(timeout=300))
    assert status == "failed"
    assert f"{victim} on {'a' if victim == 'sender' else 'b'}: the agent was killed by signal 9" in reason


def test_a_hang_with_the_old_librdmacm_is_a_failure_that_names_it(guest, hosts):
    """That library hangs only at times, so the test stops the receiver itself."""
    receiver = Tap(hosts["old-b"])

    def stop_receiver(tap):
        guest.run("sh", "-c", f"kill -STOP {receiver.pids['receiver']}")

    sender = Tap(hosts["old-a"], at("sender", "start", stop_receiver))
    trial = run(sender, receiver, workload="pingpong", transport="rsocket", stall_timeout="10s")
    assert trial.row["status"] == "failed"
    assert "has the librdmacm of rdma-core 44" in trial.row["reason"]
    assert "rdma_library" in warnings(trial)["rdma_library_hangs"]["remedy"]


def test_too_little_locked_memory_is_named(hosts):
    trial = run(hosts["cramped"], hosts["b"], workload="pingpong", transport="rsocket")
    assert trial.row["status"] == "failed"
    assert "rdma_locked_memory" in warnings(trial), trial.row["reason"]


def test_doctor_lists_devices_libraries_and_the_locked_memory_limit(hosts):
    new, old, plain, cramped = (
        {check.name: check for check in check_rdma(hosts[name].facts)}
        for name in ("a", "old-b", "plain", "cramped")
    )
    assert "rxe-b (Ethernet, active, software, on data-b)" in new["RDMA devices"].finding
    assert "the data address is on rxe-a, which is emulated" in new["RDMA devices"].finding
    assert "none of them serves the data address" in plain["RDMA devices"].finding
    for checks, status, release in ((new, "ok", 65), (old, "warning", 44)):
        assert checks["librdmacm"].status == status
        assert all(f"rdma-core {release}," in checks[name].finding for name in ("librdmacm", "libibverbs"))
    assert new["locked memory"][1:3] == ("ok", "unlimited")
    assert (cramped["locked memory"].status, cramped["locked memory"].finding[:6]) == ("warning", "64 KiB")
    assert all(hosts["a"].capabilities[name]["available"] for name in ("rsocket", "smc", "preload"))


def test_the_shipped_scenario_renders_its_tables(inventory, tmp_path):
    argv = [*SOCKLAB, "run", "rdma-vs-tcp", "--hosts", inventory, "--out", tmp_path, "--strict"]
    argv += ["--sender", "a", "--receiver", "b", "--backend", "a"]
    for setting in ("repetitions=1", "count=100", "warmup=0", "stall_timeout=60s", "verify=true"):
        argv += ["--set", setting]
    env = os.environ | {"SOCKLAB_LOCK": "/run/socklab.lock"}  # the guest's own /run
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    for words in ("Streams", "Calls", "Tiers", "Winsock Direct", "ratio", "CPU", "emulated in software"):
        assert words in " ".join(done.stdout.split())
    (folder,) = (path for path in tmp_path.iterdir() if path.is_dir())
    assert "rdma_software_device" in str(socklab.load(folder))
    trials = socklab.load(folder).trials
    assert trials.groupby("path").received.sum().to_dict() == {"tcp": 500, "rsocket": 500, "smc-r": 500}
