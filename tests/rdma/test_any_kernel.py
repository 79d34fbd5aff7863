"""What needs no RDMA: preloads that cannot be asked, refusals, and a librdmacm that gives TCP."""

from pathlib import Path

import pytest

from lab.relays import relayed
from lab.taps import counts
from rdma.trials import outcome, run, warnings
from socklab.hosts import open_hosts


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    inventory = tmp_path_factory.mktemp("hosts") / "hosts.toml"
    inventory.write_text('[hosts.static]\nssh = "local"\nlauncher = "standalone"\n')
    with open_hosts(["local", "static"], inventory) as opened:
        yield opened


@pytest.fixture
def local(hosts):
    return hosts["local"], hosts["local"]


SHAPES = [
    {"workload": "pingpong"},
    {"workload": "paced", "rate": 20_000, "flows": 2},
    {"workload": "stream", "flows": 2, "direction": "both", "size": 4096},
    {"workload": "tiered", "flows": 2},
]


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape["workload"])
def test_a_preload_that_bypasses_tcp_shows_no_traffic_in_the_kernel(local, library, shape):
    trial = run(*local, preload=library("bypass"), **shape)
    assert warnings(trial).keys() & {"preload_bypassed", "preload_unproven"} == {"preload_unproven"}
    assert (trial.row["path"], trial.row["kernel_share"], trial.row["lost"]) == ("preload", 0, 0)
    assert trial.row["received"] >= 200
    assert {role["evidence"]["library"] for role in trial.roles} == {library("bypass")}


@pytest.mark.parametrize(
    "shape",
    [*SHAPES, {"workload": "connect"}, {"workload": "pingpong", "transport": "udp", "timeout": "30s"}],
    ids=lambda shape: "-".join(map(str, list(shape.values())[:2])),
)
def test_a_preload_that_leaves_the_traffic_to_the_kernel_is_degraded(local, library, shape):
    trial = run(*local, preload=library("pass_through"), **shape)
    assert trial.row["status"] == "degraded"
    assert "the kernel carried 100% of the traffic" in warnings(trial)["preload_bypassed"]["cause"]
    assert trial.row["kernel_share"] > 0.99


def test_what_the_kernel_still_holds_for_a_slow_reader_is_its_traffic(local, library):
    stream = {"workload": "stream", "direction": "both", "size": "32 KiB", "count": 3}
    slow = {"recv_buffer": "4 KiB", "work": "100ms"}
    roomy = {"preload": library("pass_through"), "send_buffer": "128 KiB"}
    assert run(*local, sender=slow, receiver=roomy, **stream).row["kernel_share"] > 0.99


def test_a_lost_datagram_is_given_up_under_a_preload_that_no_signal_wakes(hosts, library):
    settings = {"transport": "udp", "timeout": "1500ms", "drain": 0, "count": 5}
    with relayed(hosts["local"], "udp", lambda number, data: [data] * (number != 2)) as host:
        row = run(host, host, sender={"preload": library("polling")}, **settings).row
    assert row["status"] != "failed", row["reason"]
    assert counts(row, "sent", "received", "lost") == (5, 4, 1)


def test_a_receiver_of_connections_stops_under_a_preload_that_no_signal_wakes(local, library):
    row = run(*local, workload="connect", count=5, receiver={"preload": library("polling")}).row
    assert row["status"] != "failed", row["reason"]
    assert row["received"] == 5


def test_a_preload_with_no_socket_calls_is_only_reported(local):
    trial = run(*local, workload="pingpong", sender={"preload": "libm.so.6"})
    assert outcome(trial) == ("ok", None)
    assert "TCP saw 100% of the traffic" in warnings(trial)["preload_unproven"]["cause"]
    assert [role["evidence"]["path"] for role in trial.roles] == ["preload", "tcp"]


@pytest.mark.parametrize("transport", ["tcp", "unix"])
@pytest.mark.parametrize(("file", "why"), [("/absent/libvma.so", "No such file"), (__file__, "invalid ELF")])
def test_a_preload_that_did_not_load_is_an_error(local, transport, file, why):
    status, reason = outcome(run(*local, workload="pingpong", transport=transport, preload=file))
    assert status == "failed"
    assert f"the preload library did not load: {file}" in reason
    assert why in reason


def test_io_uring_is_refused_under_a_preload(local, library):
    status, reason = outcome(run(*local, workload="pingpong", engine="uring", preload=library("bypass")))
    assert status == "unsupported"
    assert "goes past a preloaded library" in reason


@pytest.mark.parametrize("asked", [{"preload": "libm.so.6"}, {"transport": "rsocket"}], ids=str)
def test_the_static_agent_refuses_what_needs_a_library(hosts, asked):
    status, reason = outcome(run(hosts["static"], hosts["static"], workload="pingpong", **asked))
    assert status == "unsupported"
    assert "static standalone agent" in reason
    assert 'launcher = "module"' in reason


@pytest.mark.parametrize(
    ("file", "why"), [("/absent/librdmacm.so", "did not load"), ("libm.so.6", "lacks rsocket")]
)
def test_without_librdmacm_rsocket_is_unsupported(local, file, why):
    status, reason = outcome(run(*local, workload="pingpong", transport="rsocket", rdma_library=file))
    assert status == "unsupported"
    assert why in reason
    assert "install librdmacm" in reason


no_device = pytest.mark.skipif(
    any(Path("/sys/class/infiniband").glob("*")), reason="this kernel has RDMA devices"
)


@no_device
def test_without_a_device_smc_and_librspreload_are_unsupported(local, library, tmp_path):
    rspreload = tmp_path / "librspreload.so"
    rspreload.write_bytes(Path(library("pass_through")).read_bytes())
    for asked in ({"transport": "smc"}, {"preload": str(rspreload)}):
        status, reason = outcome(run(*local, workload="pingpong", **asked))
        assert status == "unsupported"
        assert "no RDMA device" in reason
        assert "rdma link add" in reason


@no_device
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape["workload"])
def test_tcp_from_librdmacm_fails_the_trial_and_keeps_its_counts(local, library, shape):
    trial = run(*local, transport="rsocket", rdma_library=library("tcp_rdmacm"), **shape)
    flows = shape.get("flows", 1)
    assert trial.row["status"] == "failed"
    assert f"asked for rsocket, but {flows} of {flows} sockets went by tcp" in trial.row["reason"]
    assert (trial.row["path"], trial.row["lost"]) == ("tcp", 0)
    assert trial.row["kernel_share"] > 0.99
