"""The real iperf3 and sockperf as the measuring program."""

from pathlib import Path

import pytest
from click.testing import CliRunner

import socklab
from lab import tool
from socklab.cli import cli
from socklab.hosts import open_hosts
from socklab.store import StoredRun
from socklab.trial import Placement

CROSS_CHECK = Path(__file__).resolve().parents[2] / "scenarios" / "cross-check.toml"
MEASURED = ("ok", "degraded")


def commands(trial):
    return [role["evidence"]["command"] for role in trial.roles]


def test_iperf3_streams_both_ways_through_a_prefix_on_our_cpus(measure, local_with, trial, tmp_path):
    host = local_with(prefix=["sh", "-c", f'echo >>{tmp_path}/used; exec "$@"', "sh"])
    (tmp_path / "used").unlink()
    settings = {"workload": "stream", "direction": "both", "flows": 2, "congestion": "reno", "warmup": 0}
    theirs = measure(on=host, tool="iperf3", **settings)
    row = theirs.row
    assert (row["status"], row["warnings"]) == ("ok", []) and (tmp_path / "used").exists()
    assert row["forward_goodput_bps"] + row["reverse_goodput_bps"] == pytest.approx(row["goodput_bps"])
    assert theirs.series["bytes"].sum() == pytest.approx(row["bytes_received"], rel=0.5)
    assert row["sender_cpu_percent"] > 0 and row["receiver_cpu_per_byte_ns"] > 0
    ours = trial(count=10, **settings)
    assert [role["cpus"] for role in theirs.roles] == [role["cpus"] for role in ours.roles]
    for line, role in zip(commands(theirs), ours.roles, strict=True):
        assert line.startswith(f"taskset -c {role['cpus'][0]} iperf3")


def test_iperf3_counts_the_datagrams_that_a_firewall_drops_between_two_hosts(measure, lab, a_to_b):
    dropped = lab.drop(lab.a, lab.b, "udp", every=10)
    trial = measure(on=a_to_b, tool="iperf3", workload="flood", rate=200, size=100, warmup=0)
    row = trial.row
    assert row["status"] in MEASURED and row["sent"] - row["received"] == row["lost"] >= dropped.packets > 0
    assert row["bytes_received"] == 100 * row["received"] and row["offered_per_s"] < 220
    client, server = commands(trial)
    assert f"-c {lab.b.address} " in client and f"-B {lab.a.address} " in client
    assert f"-B {lab.b.address} " in server


def test_a_buffer_that_iperf3_takes_for_granted_is_capped(measure):
    asked = max(int(Path(f"/proc/sys/net/core/{each}mem_max").read_text()) for each in "rw") + 4096
    row = measure(
        tool="iperf3", workload="flood", rate=100, warmup=0, send_buffer=asked, recv_buffer=asked
    ).row
    # If the two limits are far apart, iperf3 notices by itself.
    assert row["status"] != "ok" and ("was capped at" in row["reason"] or "buffer size" in row["reason"])


@pytest.mark.parametrize(("version", "used"), [("3.15", 1), ("3.16", 2)])
def test_an_iperf3_with_a_thread_for_each_stream_gets_the_listed_cpus(
    measure, local, tmp_path, version, used
):
    if len(local.cpus) < 2:
        pytest.skip("needs two CPUs")
    real = tool("iperf3")
    script = (
        f'#!/bin/sh\ncase $1 in --version) echo "iperf {version} (cJSON 1.7.15)";; *) exec {real} "$@";; esac'
    )
    (tmp_path / "iperf3").write_text(script)
    (tmp_path / "iperf3").chmod(0o755)
    cpus = local.cpus[:2]
    trial = measure(first=tmp_path, tool="iperf3", workload="flood", rate=800, flows=8, cpus=cpus, warmup=0)
    for line in commands(trial):
        assert line.startswith(f"taskset -c {','.join(map(str, cpus[:used]))} iperf3")


def test_sockperf_gives_every_round_trip_over_ssh(measure, ssh_lab):
    with open_hosts(["a", "b"], ssh_lab.inventory) as hosts:
        placement = Placement([hosts["a"]], [hosts["b"]])
        # sockperf then runs for 3 s, so its log reaches the end although the machine stands still.
        trial = measure(on=placement, tool="sockperf", transport="udp", duration="1200ms", max_samples=100)
    row = trial.row
    assert row["status"] == "ok", row["reason"]
    assert trial.histograms["rtt"].count == row["received"] == trial.series["messages"].sum()
    assert len(trial.samples["rtt_ns"]) == min(100, row["received"])
    assert row["rtt_mean_ns"] * row["received"] <= row["elapsed_ns"]


def test_a_run_that_mixes_tools_on_a_link_has_tables_verdicts_plots_and_a_report(tmp_path, path, monkeypatch):
    monkeypatch.setenv("PATH", path)
    shared = {"link": {"rtt": "80ms"}, "duration": "1800ms", "repetitions": 1, "stall_timeout": "30s"}
    cases = [{"label": "pingpong"}, {"label": "paced", "workload": "paced", "rate": 200}]
    scenario = socklab.Scenario(**shared, case=cases, sweep={"tool": ["socklab", "sockperf", "iperf3"]})
    run = socklab.run(scenario, out=tmp_path)
    summary = run.summary().set_index("case")
    assert summary.loc["pingpong tool=iperf3", "status"] == "unsupported"
    assert summary.loc["pingpong tool=sockperf", "rtt_min_ns"] >= 80e6  # and so not halved
    assert summary.loc["pingpong tool=sockperf", "rtt_p50_ratio"] > 0
    assert summary.loc["paced tool=sockperf", "service_min_ns"] >= 80e6
    assert summary.loc["paced tool=sockperf", "lost"] == 0
    assert summary["rtt_p50_ns"].isna()["paced tool=sockperf"]
    for words in (["show"], ["plot", "-o", tmp_path / "a.png"], ["report", "-o", tmp_path / "a.html"]):
        done = CliRunner().invoke(cli, [*map(str, words), str(run.folder)], catch_exceptions=False)
        assert done.exit_code == 0, done.output
    assert "paced tool=sockperf" in (tmp_path / "a.html").read_text()


def test_iperf3s_datagrams_add_up_on_an_overloaded_link(tmp_path, path, monkeypatch):
    monkeypatch.setenv("PATH", path)
    flood = {"workload": "flood", "size": 500, "rate": "4k/s", "link": {"rtt": "8ms", "rate": "8 Mbit/s"}}
    run = socklab.run(tool="iperf3", repetitions=1, stall_timeout="30s", out=tmp_path, **flood)
    (row,) = StoredRun.open(run.folder).rows
    assert row["status"] in MEASURED and row["sent"] - row["received"] == row["lost"]
    assert row["loss_ratio"] == pytest.approx(row["lost"] / row["sent"])
    assert row["link_dropped"] is None


@pytest.mark.idle
def test_socklab_and_iperf3_agree_on_a_shaped_link(tmp_path, path, monkeypatch):
    monkeypatch.setenv("PATH", path)
    summary = socklab.run(CROSS_CHECK, out=tmp_path).summary().set_index("tool")
    ours, theirs = summary["goodput_bps"][["socklab", "iperf3"]]
    print(f"socklab {ours / 1e6:.2f} Mbit/s, iperf3 {theirs / 1e6:.2f} Mbit/s")
    assert 90e6 < ours < 100e6 and theirs == pytest.approx(ours, rel=0.02)
