"""A running server or proxy whose name has an address of each family, and which listens on only one."""

import os
import socket
import threading

import pytest

from lab import servers
from lab.taps import went_well
from lab.tools import tool


@pytest.fixture
def host(local_with, tmp_path):
    """This machine, with a private /etc/hosts."""
    if os.geteuid() != 0:
        pytest.skip("a mount namespace needs root")
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("loopback has no IPv6 address")
    (tmp_path / "hosts").write_text("127.0.0.1 localhost\n::1 localhost\n")
    mount = f'mount --bind {tmp_path}/hosts /etc/hosts && exec "$@"'
    return local_with(prefix=[str(tool("unshare", "util-linux")), "--mount", "sh", "-c", mount, "sh"])


def by_name(address):
    return f"localhost:{address.rpartition(':')[2]}"


@pytest.mark.parametrize("bound", ["127.0.0.1", "::1"])
def test_the_server_is_found_and_gets_no_further_request(trial, host, tmp_path, bound):
    with servers.running(servers.redis(), tmp_path, address=bound) as (_, address):
        server = {"protocol": "redis", "request": "INCR n", "address": by_name(address)}
        row = trial(on=host, count=9, server=server).row
        with socket.create_connection((bound, int(address.rpartition(":")[2]))) as connection:
            connection.sendall(b"GET n\r\n")
            assert connection.recv(100) == b"$1\r\n9\r\n"
    assert went_well(row) and row["received"] == 9


def test_a_running_proxy_is_found(trial, host, tmp_path):
    port = servers.free_port()
    command = servers.haproxy().replace("{target_address}:{target_port}", f"127.0.0.1:{port}")
    with servers.running(command, tmp_path, address="::1") as (_, address):
        row = trial(on=host, count=9, port=port, proxy={"address": by_name(address)}).row
    assert went_well(row) and row["received"] == 9


def test_a_datagram_server_is_found(trial, host):
    with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as echo:
        echo.bind(("::1", 0))
        threading.Thread(target=lambda: echo.sendto(*echo.recvfrom(100)), daemon=True).start()
        server = {"protocol": "echo", "address": f"localhost:{echo.getsockname()[1]}"}
        row = trial(on=host, transport="udp", count=1, timeout="10s", server=server).row
    assert row["received"] == 1


@pytest.mark.parametrize("workload", ["pingpong", "connect"])
def test_a_server_that_does_not_listen_is_not_blamed_on_the_firewall(trial, workload):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        server = {"protocol": "redis", "address": f"127.0.0.1:{silent.getsockname()[1]}"}
        row = trial(workload=workload, count=1, server=server).row
    assert row["status"] == "failed" and "is running" in row["reason"] and "firewall" not in row["reason"]


def test_every_address_is_named_if_none_answers(trial, host):
    with socket.socket(socket.AF_INET6) as silent:
        silent.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        silent.bind(("::", 0))  # it holds the port in both families, and does not listen
        port = silent.getsockname()[1]
        row = trial(on=host, count=1, server={"protocol": "redis", "address": f"localhost:{port}"}).row
    assert (
        row["status"] == "failed"
        and f"127.0.0.1:{port}" in row["reason"]
        and f"[::1]:{port}" in row["reason"]
    )
