"""Every stamp goes to its own message. With that of another, a stage would be negative, and so missing."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import socklab
from lab import tool
from socklab.results.metrics import STAGES


def configure(host, program, package, script):
    batch = "-f" if program == "nft" else "-batch"
    process = host.popen(tool(program, package), batch, "-", stdin=subprocess.PIPE, text=True)
    process.communicate(script)
    assert process.returncode == 0


def on_output(host, rule):
    chain = "add chain ip own out { type filter hook output priority 0; }"
    configure(host, "nft", "nftables", f"add table ip own\n{chain}\nadd rule ip own out {rule}\n")


def test_lost_requests_and_lost_replies(lab, across):
    lab.drop(lab.a, lab.b, "udp", every=7)
    lab.drop(lab.b, lab.a, "udp", every=11)
    row, samples, _ = across(workload="paced", transport="udp", rate=500, count=150, timeout="500ms")
    assert row["lost"] >= 30
    assert row["stamped"] == row["received"] == len(samples)


def test_sends_that_the_host_refuses(lab, across):
    """Such a send uses up an id, or does not, as the kernel's version has it."""
    for host in (lab.a, lab.b):
        on_output(host, "meta l4proto udp numgen inc mod 7 { 3, 4 } drop")
    row, _, _ = across(workload="paced", transport="udp", rate=500, count=150, timeout="500ms")
    assert row["lost"] >= 60
    assert row["stamped"] == row["received"]


def test_a_request_that_is_answered_twice_is_not_guessed_at(lab, across):
    doubled = lab.duplicate(lab.a, lab.b, "udp", numbers=[60, 70, 80])
    _, samples, _ = across(transport="udp", count=100, warmup=0)
    assert doubled.packets == 3
    later = samples[samples.sequence >= 50]
    assert list(later.sequence[later.stage_wire_ns.isna()]) == [60, 70, 80]
    assert later.stage_sender_tx_ns.notna().all()


def test_datagrams_that_overtake_each_other_in_the_queue(lab, across):
    """Every fifth takes a slow class, so the stamps come out of order too."""
    classes = """qdisc add dev data0 root handle 1: htb default 1
        class add dev data0 parent 1: classid 1:1 htb rate 1gbit quantum 1500
        class add dev data0 parent 1: classid 1:2 htb rate 400kbit burst 1100 cburst 1100 quantum 1500
    """
    configure(lab.a, "tc", "iproute2", classes)
    on_output(lab.a, "meta l4proto udp numgen inc mod 5 0 meta priority set 1:2")
    row, samples, _ = across(workload="paced", transport="udp", size=1000, rate=500, count=100)
    assert row["reordered"] >= 5
    assert row["stamped"] == row["received"] == 100
    held = samples[samples.stage_sender_queue_ns > 50e6]
    assert len(held) >= 5
    assert (held.sequence % 5).nunique() == 1


def test_hosts_with_different_clocks_get_stages_but_no_one_way_delay(bare_lab, across):
    if not Path("/proc/self/ns/time").exists():
        pytest.skip("needs a kernel with time namespaces")
    bare_lab.add_host("a")
    bare_lab.add_host("b", prefix=[str(tool("unshare", "util-linux")), "-fT", "--monotonic", "86400"])
    row, samples, _ = across(transport="udp", count=100)
    assert row["stamped"] == 100
    assert row.get("one_way_p50_ns") is None
    assert "one_way_ns" not in samples
    assert row["jitter_stddev_ns"] < row["rtt_max_ns"] < 86400e9 / 2


@pytest.mark.parametrize("transport", ["udp", "tcp"])
@pytest.mark.parametrize(
    "settings",
    [{"wait": "block"}, {"wait": "epoll", "family": "ipv6"}, {"wait": "hybrid", "response_size": 1001}],
    ids=lambda settings: settings["wait"],
)
def test_each_wait(stamped, transport, settings):
    trial = stamped(transport=transport, count=100, verify=True, **settings)
    row, samples = trial.row, trial.samples
    assert (row["status"], row["stamped"], row["unstamped"]) == ("ok", 100, 0), row["reason"]
    assert row["stamp_source"] == "software"
    assert list(samples["sequence"]) == list(range(100))
    assert samples["rtt_ns"].sum() == trial.histograms["rtt"].sum_ns
    for stage in STAGES:
        assert samples[f"stage_{stage}_ns"].sum() == trial.histograms[f"stage_{stage}"].sum_ns
    # One clock: the request's way holds its two stages, and at most all of the wire.
    there = samples["stage_sender_tx_ns"] + samples["stage_receiver_rx_ns"]
    assert (there <= samples["one_way_ns"]).all()
    assert (samples["one_way_ns"] <= there + samples["stage_wire_ns"]).all()


def test_tcp_messages_that_take_many_writes(stamped):
    row = stamped(size="1 MiB", send_buffer="64 KiB", count=5).row
    assert (row["status"], row["stamped"]) == ("ok", 5), row["reason"]


def test_several_senders_threads_and_flows_keep_the_same_messages_under_the_cap(stamped):
    shape = {"workload": "paced", "transport": "udp", "rate": 1000, "count": 300, "flows": 4, "threads": 2}
    trial = stamped(2, **shape, receiver={"reuseport": True}, max_samples=100, timeout="10s")
    row, samples = trial.row, trial.samples
    assert 50 <= row["samples_kept"] <= 200
    assert row["samples_total"] == row["received"]
    assert row["stamped"] >= 0.9 * row["samples_kept"]
    assert set(samples["sender"]) == {0, 1}
    assert set(samples["flow"]) == {0, 1, 2, 3}
    assert any(w["code"] == "samples_capped" and "wire" in w["cause"] for w in row["warnings"])


def test_the_cap_is_a_uniform_choice_and_leaves_each_hosts_own_stages_whole(stamped):
    trial = stamped(count=1000, max_samples=200)
    assert trial.row["stamped"] == trial.histograms["stage_wire"].count == 200
    assert all(trial.histograms[f"stage_{stage}"].count == 1000 for stage in STAGES if stage != "wire")
    assert np.bincount(trial.samples["sequence"] // 250).min() >= 20  # 50, give or take 5.5


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"engine": "uring"}, 'engine = "socket"'),
        ({"max_samples": 0}, "max_samples"),
        ({"workload": "paced", "transport": "udp", "rate": 100, "receiver": {"batch": 8}}, "batch = 1"),
        ({"workload": "paced", "transport": "udp", "rate": 100, "receiver": {"threads": 2}}, "reuseport"),
    ],
)
def test_what_cannot_be_timestamped_is_unsupported(stamped, settings, remedy):
    row = stamped(count=5, **settings).row
    assert row["status"] == "unsupported"
    assert remedy in row["reason"]


def test_without_timestamps_there_are_no_stages(stamped):
    trial = stamped(count=5, timestamps=False)
    assert not [name for name in (*trial.row, *trial.samples) if name.startswith(("stage_", "stamped"))]


@pytest.fixture(scope="module")
def pretender(tmp_path_factory):
    library = tmp_path_factory.mktemp("pretend") / "pretend.so"
    source = Path(__file__).with_name("pretend.c")
    subprocess.run(
        [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True
    )
    return library


@pytest.fixture
def pretend(pretender, monkeypatch):
    """Makes the agents see what pretend.c describes."""

    def begin(**variables):
        for name, value in {"LD_PRELOAD": pretender, **variables}.items():
            monkeypatch.setenv(name, str(value))

    return begin


@pytest.mark.parametrize("transport", ["udp", "tcp"])
@pytest.mark.parametrize("step_s", [1000, -1000])
def test_a_stepped_clock_costs_a_few_timestamps_and_falsifies_none(stamped, pretend, transport, step_s):
    pretend(PRETEND_STEP_S=step_s)
    trial = stamped(transport=transport, count=200, warmup=0)
    row = trial.row
    assert [role["evidence"]["clock_steps"] for role in trial.roles] == [2, 2]
    assert all(row[f"stage_{stage}_max_ns"] < row["rtt_max_ns"] for stage in STAGES)
    lacking = np.flatnonzero(np.isnan(trial.samples["stage_wire_ns"]))
    assert 2 <= (lacking >= 90).sum() <= 8
    assert lacking.max() < 160
    assert "clock_stepped" in [warning["code"] for warning in row["warnings"]]


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_hardware_timestamps_give_the_time_between_the_nics(stamped, pretend, transport):
    pretend(PRETEND_NIC="all")
    trial = stamped(transport=transport, count=50)
    assert (trial.row["stamp_source"], trial.row["stamped"]) == ("software+hardware", 50)
    assert all(role["features"]["hardware_stamps"] for role in trial.roles)
    assert list(trial.samples["stage_wire_ns"] - trial.samples["stage_link_ns"]) == [2 * (5 + 10)] * 50


def test_a_nic_that_timestamps_only_ptp_is_left_alone(stamped, pretend):
    pretend(PRETEND_NIC="ptp")
    trial = stamped(count=5)
    assert (trial.row["stamp_source"], trial.row["stamped"]) == ("software", 5)
    assert not any(role["features"]["hardware_stamps"] for role in trial.roles)


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_the_schedulers_timestamp_stands_in_for_a_driver_without_timestamps(stamped, pretend, transport):
    pretend(PRETEND_NIC="mute")
    row = stamped(transport=transport, count=5).row
    assert (row["status"], row["stamped"], row["stamp_source"]) == ("ok", 5, "scheduler")
    assert row["stage_sender_tx_min_ns"] > 0
    assert row["stage_sender_queue_min_ns"] is None
    assert [warning["code"] for warning in row["warnings"]].count("scheduler_stamps") == 2


def test_a_kernel_without_any_transmit_timestamp_degrades_the_trial(stamped, pretend):
    pretend(PRETEND_NIC="none")
    row = stamped(count=5).row
    assert (row["status"], row["unstamped"], row["stage_wire_p50_ns"]) == ("degraded", 5, None)
    assert any("no transmit timestamps" in warning["remedy"] for warning in row["warnings"])


def test_a_trial_that_delivers_nothing_fails_and_has_no_stages(lab):
    lab.drop(lab.a, lab.b, "udp")
    brief = {"count": 3, "timeout": "20ms", "drain": "20ms", "warmup": 0, "repetitions": 1}
    run = socklab.run(transport="udp", timestamps=True, **brief, **lab.placement, progress=False)
    (row,) = run.trials.to_dict("records")
    assert (row["status"], row["stamped"], row["unstamped"]) == ("failed", 0, 0)


def test_each_multicast_receivers_reply_has_its_own_stages(lab, across):
    lab.add_host("c")
    shape = {"workload": "paced", "transport": "udp", "rate": 500, "count": 50, "multicast": True}
    row, samples, _ = across(**shape, receiver=["b", "c"])
    assert row["stamped"] == len(samples) == 100
    assert (samples.groupby("sequence").stage_sender_tx_ns.nunique() == 1).all()
