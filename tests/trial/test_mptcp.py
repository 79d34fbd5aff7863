"""Multipath TCP, and its silent fallbacks. The conformance test runs it with every workload and engine."""

import shlex
import sys

import pytest

import socklab
from lab.taps import counts
from lab.tools import tool
from socklab.results.findings import codes_of
from socklab.store import StoredRun

ECHO = """
import socket, sys
listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, int(sys.argv[3]))
listener.bind((sys.argv[1], int(sys.argv[2])))
listener.listen()
while True:
    with listener.accept()[0] as connection:
        while data := connection.recv(4096):
            connection.sendall(data)
"""
ONE_HTTP_REPLY = ECHO.replace(
    "sendall(data)", r'sendall(b"HTTP/1.1 204 OK\r\nConnection: close\r\n\r\n"); break'
)


@pytest.fixture(autouse=True)
def kernel_has_it(needs):
    needs("mptcp")


def strip_option(host, match):
    host.run(
        tool("nft", "nftables"),
        "add table inet strip; add chain inet strip out { type filter hook output priority 0; }; "
        f'add rule inet strip out oifname "data0" {match} reset tcp option mptcp',
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"workload": "stream", "flows": 2, "cork": True, "skip_copy": True, "congestion": "reno", "tos": 32},
        {"workload": "rpc", "family": "ipv6"},
        {"workload": "rpc", "tls": True},
        {"workload": "connect"},
    ],
)
def test_the_handshakes_on_the_wire_are_mptcps(trial, lab, a_to_b, settings):
    replies = lab.count(lab.b, lab.a, "tcp flags & syn == syn tcp option mptcp exists")
    row = trial(on=a_to_b, transport="mptcp", count=20, **settings).row
    assert counts(row, "status", "path", "received") == ("ok", "mptcp", 20)
    assert replies.packets >= (20 if settings["workload"] == "connect" else row["flows"])


@pytest.mark.parametrize(
    ("settings", "match", "share"),
    [
        ({"workload": "stream", "flows": 4}, "tcp flags syn numgen inc mod 4 == 2", "1 of 4"),
        ({"workload": "connect"}, "tcp flags syn numgen inc mod 1000 == 7", "1 of 20"),
        ({"workload": "pingpong"}, "tcp flags & syn == 0", "1 of 1"),  # after both ends have agreed
    ],
)
def test_one_connection_that_falls_back_fails_the_trial(trial, lab, a_to_b, settings, match, share):
    strip_option(lab.a, match)
    row = trial(on=a_to_b, transport="mptcp", count=20, **settings).row
    assert row["status"] == "failed" and "mptcp_fallback" in codes_of(row, "failed")
    assert f"{share} connections fell back to TCP" in row["reason"]


@pytest.mark.parametrize(("protocol", "status", "path"), [(262, "ok", "mptcp"), (0, "failed", "tcp")])
def test_a_server_must_listen_with_mptcp_too(trial, tmp_path, protocol, status, path):
    (tmp_path / "echo.py").write_text(ECHO)
    command = f"{sys.executable} {tmp_path}/echo.py {{address}} {{port}} {protocol}"
    row = trial(transport="mptcp", count=20, server={"command": command, "protocol": "echo"}).row
    assert counts(row, "status", "path") == (status, path)


def test_a_connection_that_a_server_closed_long_ago_counts_too(trial, lab, a_to_b):
    strip_option(lab.a, "tcp flags syn numgen inc mod 1000 == 7")
    command = f"python3 -c {shlex.quote(ONE_HTTP_REPLY)} {{address}} {{port}} 262"
    row = trial(on=a_to_b, transport="mptcp", count=20, server={"command": command, "protocol": "http"}).row
    assert "mptcp_fallback" in codes_of(row, "failed") and "but 1 of 2" in row["reason"]


def test_a_second_subflow_joins_and_its_retransmits_count(trial, lab, a_to_b):
    ip, second = tool("ip", "iproute2"), "10.77.0.101"
    lab.a.run(ip, "address", "add", f"{second}/24", "dev", "data0")
    lab.a.run(ip, "mptcp", "endpoint", "add", second, "subflow")
    dropped = lab.drop(lab.a, lab.b, f"ip saddr {second} ip length > 1000", numbers=[3])
    lab.a.shape("50mbit", latency="2s")
    done = trial(on=a_to_b, transport="mptcp", workload="stream", count=100, verify=True)
    assert counts(done.row, "path", "received") == ("mptcp", 100)
    assert dropped.packets == 1 and done.row["retransmits"] >= 1


def test_a_host_that_has_turned_it_off_is_unsupported(trial, lab, a_to_b):
    lab.b.run("sh", "-c", "echo 0 > /proc/sys/net/mptcp/enabled")
    row = trial(on=a_to_b, transport="mptcp", count=1).row
    assert row["status"] == "unsupported" and "net.mptcp.enabled" in row["reason"]


def test_it_crosses_a_private_link(lab, tmp_path):
    settings = {"workload": "stream", "count": 10, "verify": True, "warmup": 0, "stall_timeout": "30s"}
    link = {"rtt": "4ms", "rate": "50 Mbit/s"}
    run = socklab.run(transport="mptcp", link=link, repetitions=1, progress=False, out=tmp_path, **settings)
    (row,) = StoredRun.open(run.folder).rows
    assert counts(row, "path", "received", "lost") == ("mptcp", 10, 0)
