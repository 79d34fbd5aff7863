"""Proxies in front of socklab's receiver, and of servers."""

import pytest

import socklab
from lab import servers, tool
from lab.taps import went_well

WORKLOADS = [
    {"workload": "pingpong"},
    {"workload": "paced", "rate": 2000, "flows": 2},
    {"workload": "rpc", "flows": 3, "depth": 3},
    {"workload": "connect"},
    {"workload": "tiered"},
    {"workload": "stream", "size": "16 KiB", "flows": 2},
    {"workload": "stream", "size": "16 KiB", "direction": "both"},
]


@pytest.mark.parametrize("settings", WORKLOADS, ids=lambda each: each["workload"])
def test_every_workload_passes_through_haproxy(trial, settings):
    row = trial(count=120, verify=True, proxy={"command": servers.haproxy()}, **settings).row
    assert went_well(row, "rate_missed", "flows_starved"), row["reason"]  # one of its threads may stand still
    assert row["received"] == row["sent"] >= 120 and row["strays"] == 0
    assert row["proxy_cpu_ns"] > 0 and row["receiver_cpu_ns"] > 0 and row["proxy_host"] == "local"


@pytest.mark.parametrize(
    "settings", [{"timeout": "30s"}, {"workload": "flood", "rate": 1000, "drain": "30s"}], ids=str
)
def test_datagrams_pass_through_socat(trial, settings):
    row = trial(count=50, transport="udp", proxy={"command": servers.socat_proxy("udp")}, **settings).row
    assert row["status"] != "failed" and row["received"] == 50 and row["proxy_cpu_ns"] > 0


def test_a_sweep_turns_the_proxy_off_and_on_and_keeps_the_other_cpus(run):
    rows, done = run(proxy={"command": servers.socat_proxy()}, sweep={"proxy": [False, True]}, duration=0.3)
    plain, proxied = sorted(rows, key=lambda row: row["proxy"])
    assert went_well(plain) and went_well(proxied)
    assert plain["case_id"] == socklab.Scenario().cases()[0].id != proxied["case_id"]
    assert plain["proxy_cpu_ns"] is None and proxied["proxy_cpu_per_message_ns"] > 500
    cpus = done.roles.assign(cpus=done.roles.cpus.map(str)).groupby("role").cpus.nunique()
    assert dict(cpus) == {"sender": 1, "receiver": 1, "proxy": 1}


def test_an_http_proxy_in_front_of_nginx(trial, tmp_path):
    server = {"protocol": "http", "command": servers.nginx(http=f"access_log {tmp_path}/log;")}
    row = trial(
        workload="rpc", flows=4, count=500, server=server, proxy={"command": servers.haproxy("http")}
    ).row
    assert went_well(row, "flows_starved"), row["reason"]
    assert row["received"] == len((tmp_path / "log").read_text().splitlines()) == 500
    assert row["proxy_cpu_ns"] > 0 and row["receiver_cpu_ns"] > 0


def test_a_proxy_in_front_of_a_running_server_that_has_a_name(trial, tmp_path):
    with servers.running(servers.redis(), tmp_path) as (_, address):
        server = {"protocol": "redis", "address": address.replace("127.0.0.1", "localhost")}
        row = trial(count=50, server=server, proxy={"command": servers.socat_proxy()}).row
    assert went_well(row) and row["received"] == 50


def test_a_running_proxy_leads_to_a_fixed_port(trial, tmp_path):
    port = servers.free_port()
    command = servers.haproxy().replace("{target_address}:{target_port}", f"127.0.0.1:{port}")
    with servers.running(command, tmp_path) as (process, address):
        row = trial(count=50, port=port, proxy={"address": address}).row
        assert went_well(row) and row["received"] == 50 and process.poll() is None


def test_a_proxy_on_a_host_of_its_own(run, lab):
    lab.add_host("c")
    settings = lab.placement | {"proxy": "c", "proxy.command": servers.socat_proxy()}
    (row,), done = run(**settings)
    assert went_well(row) and (row["proxy_host"], row["receiver_host"]) == ("c", "b")
    assert f"TCP:{lab.b.address}:" in done.roles.commands[2][0]["command"]
    assert done.manifest["placement"]["proxy"] == "c" and "--proxy c" in done.manifest["command"]


def test_a_proxy_that_fails_is_named(trial):
    row = trial(count=5, proxy={"command": "echo no route; exit 1"}).row
    assert row["reason"] == "the proxy on local exited with status 1 before it listened: no route"


def test_another_tool_runs_only_where_the_proxy_is_off(run):
    tool("iperf3")
    proxy = {"command": servers.socat_proxy()}
    rows, _ = run(
        workload="stream", tool="iperf3", duration=1, warmup=0, proxy=proxy, sweep={"proxy": [False, True]}
    )
    assert {row["proxy"]: row["status"] == "unsupported" for row in rows} == {False: False, True: True}
