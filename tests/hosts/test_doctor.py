import json

import pytest
from click.testing import CliRunner

from lab import wait_until
from socklab.cli import cli
from socklab.doctor import paths
from socklab.doctor.checks import check_noise
from socklab.hosts import lock_hosts, open_hosts
from socklab.trial import conformance

QUIET = {
    "cpu_count": 8,
    "load_average": 0.1,
    "governor": "performance",
    "idle_states": "POLL,C1",
    "idle_exit_latency_ns": 2000,
    "clock_source": "tsc",
    "steal_percent": 0.0,
    "net.core.rmem_max": 16 << 20,
    "net.core.wmem_max": 16 << 20,
}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(paths, "PATH_TIMEOUT", "60s")


def doctor(*arguments):
    """The exit status, and each section's checks by name."""
    result = CliRunner().invoke(cli, ["doctor", *map(str, arguments), "--json"], catch_exceptions=False)
    found = json.loads(result.stdout)
    sections = {host["host"]: host["checks"] for host in found["hosts"]}
    sections |= {(path["sender"], path["receiver"]): path["checks"] for path in found["paths"]}
    return result.exit_code, {key: {c["name"]: c for c in checks} for key, checks in sections.items()}


def test_this_machine_by_default():
    result = CliRunner().invoke(cli, ["doctor"])
    assert result.exit_code == 0
    assert result.stdout.startswith("local\n")
    assert all(word in result.stdout for word in ("launcher", "uring", "governor", "clock source", "steal"))
    assert max(map(len, result.stdout.splitlines())) <= 100
    for check in doctor()[1]["local"].values():
        assert check["finding"]
        assert check["status"] == "ok" or check["remedy"], check


@pytest.mark.parametrize(
    ("fact", "value", "name", "remedy"),
    [
        ("cpu_count", 1, "CPUs", "a CPU for each role"),
        ("load_average", 6.0, "load", "`cpus`"),
        ("governor", "powersave", "governor", "frequency-set -g performance"),
        ("idle_exit_latency_ns", 170_000, "idle states", "idle-set"),
        ("clock_source", "hpet", "clock source", "tsc"),
        ("steal_percent", 9.0, "steal", "dedicated cores"),
        ("net.core.rmem_max", 212992, "receive buffer cap", "sysctl -w net.core.rmem_max="),
        ("net.core.wmem_max", 212992, "send buffer cap", "sysctl -w net.core.wmem_max="),
    ],
)
def test_each_source_of_noise_has_its_remedy(fact, value, name, remedy):
    (check,) = [check for check in check_noise(QUIET | {fact: value}) if check.status != "ok"]
    assert (check.name, check.status) == (name, "warning")
    assert remedy in check.remedy


def test_what_a_host_does_not_show_is_not_called_fine():
    assert [check.name for check in check_noise({"cpu_count": 2}) if check.status == "ok"] == ["CPUs"]


def test_a_healthy_pair_is_left_as_it_was(ssh_lab):
    status, found = doctor("--hosts", ssh_lab.inventory)
    assert status == 0
    assert list(found) == ["a", "b", ("a", "b")]
    assert [check["status"] for check in found["a", "b"].values()] == ["ok", "ok", "ok"]
    assert not [*ssh_lab.a.home.iterdir(), *ssh_lab.b.home.iterdir()]
    wait_until(lambda: not ssh_lab.b.agents(), 10)  # less than any lease


def test_each_broken_host_and_path_is_reported_beside_the_others(lab, monkeypatch):
    def soon_giving_up_on_tcp(*hosts, **settings):
        return exchange(
            *hosts, **settings | {"stall_timeout": "1s"} if settings["transport"] == "tcp" else settings
        )

    exchange = paths.exchange
    monkeypatch.setattr(paths, "exchange", soon_giving_up_on_tcp)
    lab.add_host("typo", address="10.77.0.99")
    lab.configure("off", ssh="127.0.0.1")
    lab.drop(lab.a, lab.b, "tcp")
    status, found = doctor("--hosts", lab.inventory)
    assert status == 1
    failed = {
        (k, c["name"]): c["finding"] for k in found for c in found[k].values() if c["status"] == "failed"
    }
    assert failed.pop(("typo", "data address")) == "no interface of the host has 10.77.0.99"
    assert "Connection refused" in failed.pop(("off", "reachable"))
    assert failed.pop((("a", "b"), "tcp path")).startswith("the data address 10.77.0.2 is unreachable from a")
    assert not failed


def test_no_traffic_is_sent_while_a_run_holds_a_host(lab):
    packets = lab.count(lab.a, lab.b, "tcp")
    with open_hosts(["local"]) as hosts, lock_hosts(hosts, "scenario night"):
        status, found = doctor("a", "b", "--hosts", lab.inventory)
    assert (status, packets.packets) == (0, 0)
    assert "in use by scenario night" in found["a", "b"]["data path"]["finding"]


def test_the_selftest_passes_and_catches_a_link_that_doubles_datagrams(lab, monkeypatch):
    every_case = conformance.cases

    def one_for_each_transport(capabilities, **keywords):
        plain = [
            c
            for c in every_case(capabilities, **keywords)
            if c.columns()["engine"] == "socket" and c.workload == "pingpong"
        ]
        return list({c.columns()["transport"]: c for c in reversed(plain)}.values())

    monkeypatch.setattr(conformance, "cases", one_for_each_transport)
    lab.duplicate(lab.b, lab.a, "udp", every=10)
    status, found = doctor("--hosts", lab.inventory, "--selftest")
    assert status == 1
    assert (
        found["b"]["selftest unix, socket"]["status"] == found["b"]["selftest udp, socket"]["status"] == "ok"
    )
    assert found["a", "b"]["selftest tcp, socket"]["status"] == "ok"
    assert found["a", "b"]["selftest udp, socket"]["status"] == "failed"
    assert "selftest unix, socket" not in found["a", "b"]


def test_a_bad_inventory_is_bad_input(tmp_path):
    result = CliRunner().invoke(cli, ["doctor", "--hosts", str(tmp_path / "absent.toml"), "--json"])
    assert result.exit_code == 2
    assert "absent.toml" in json.loads(result.stdout)["error"]


def test_a_firewall_with_one_open_port(lab, monkeypatch):
    every_case = conformance.cases

    def a_few(capabilities, **keywords):
        return list(
            {c.columns()["transport"]: c for c in every_case(capabilities, **keywords)[::-1]}.values()
        )

    monkeypatch.setattr(conformance, "cases", a_few)
    blocked = [lab.drop(lab.a, lab.b, f"{protocol} dport != 5201") for protocol in ("tcp", "udp")]
    status, found = doctor("--hosts", lab.inventory, "--port", 5201, "--selftest")
    assert (status, [rule.packets for rule in blocked]) == (0, [0, 0])
    assert {"tcp path", "udp path", "packet size", "selftest tcp, socket"} <= set(found["a", "b"])


@pytest.mark.parametrize(("port", "message"), [("0", "1<=x<=65535"), ("5201", "name a remote host")])
def test_a_port_that_cannot_apply_is_bad_input(port, message):
    result = CliRunner().invoke(cli, ["doctor", "--port", port])
    assert result.exit_code == 2 and message in result.stderr
