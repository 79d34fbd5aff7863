"""Every request is accounted for, on every flow, whatever the server does with its connections."""

import collections
import contextlib
import itertools
import re
import socket
import struct
import threading
import time

import pytest

from lab import servers
from lab.servers import requests_on, scripted
from lab.taps import went_well
from lab.waiting import wait_until

SHAPES = [
    {"workload": "pingpong"},
    {"workload": "pingpong", "engine": "uring"},
    {"workload": "paced", "rate": 2000, "flows": 2},
    {"workload": "rpc", "flows": 3, "depth": 4, "threads": 2},
    {"workload": "rpc", "flows": 3, "depth": 4, "engine": "uring"},
    {"workload": "connect"},
]
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.fixture(params=SHAPES, ids=lambda shape: "-".join(map(str, shape.values())))
def shape(request, needs):
    needs(request.param.get("engine", "socket"))
    return request.param


def counts(row):
    return row["sent"], row["received"], row["errors"], row["lost"]


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


@pytest.mark.parametrize("ending", ["close", "reset", "half a reply"])
def test_each_request_that_a_server_drops_is_one_error(trial, shape, ending):
    numbers = itertools.count(1)

    def serve(connection):
        for _ in requests_on(connection, "http"):
            if next(numbers) % 50 == 0:
                connection.sendall(OK[:-1] * (ending == "half a reply"))
                return reset(connection) if ending == "reset" else None
            connection.sendall(OK)
        return None

    with scripted(serve) as address:
        row = trial(
            count=200, server={"protocol": "http", "request": "POST /", "address": address}, **shape
        ).row
    assert counts(row) == (200, 196, 4, 0) and next(numbers) == 201
    assert row["status"] == "degraded" and "4 of 200 requests" in row["reason"]
    assert row["replies"] == {"200": 196}


def test_a_request_that_nginx_drops_behind_a_proxy_is_an_error(trial, tmp_path):
    site = 'if ($connection_requests = 10) { return 444; } return 200 "hello";'
    server = {"protocol": "http", "command": servers.nginx(site, http=f"access_log {tmp_path}/log;")}
    row = trial(workload="rpc", flows=2, count=200, server=server, proxy={"command": servers.haproxy()}).row
    logged = collections.Counter(line.split()[8] for line in (tmp_path / "log").read_text().splitlines())
    assert counts(row) == (200, logged["200"], logged["444"], 0) and row["errors"] >= 19


def test_redis_is_never_sent_again_what_it_may_have_carried_out(trial):
    read = []

    def serve(connection):
        for _ in range(3):
            requests = connection.recv(65536).count(b"PING")
            read.append(requests)
            connection.sendall(b"+PONG\r\n" * requests)
        read.append(connection.recv(65536).count(b"PING"))

    with scripted(serve) as address:
        row = trial(workload="rpc", depth=4, count=64, server={"protocol": "redis", "address": address}).row
    assert counts(row) == (64, 48, 16, 0) and sum(read) == 64


@pytest.mark.parametrize(
    ("site", "expect", "status"),
    [
        ("302 /login", None, "failed"),
        ("302 /login", [200, "3xx"], "ok"),
        ("200", 404, "failed"),
        ("404", 404, "ok"),
    ],
)
def test_a_status_is_an_error_unless_it_is_expected(trial, site, expect, status):
    server = {"protocol": "http", "command": servers.nginx(f"return {site};"), "expect": expect}
    row = trial(count=20, server=server).row
    assert row["replies"] == {site[:3]: 20}
    if status == "ok":
        assert went_well(row) and counts(row) == (20, 20, 0, 0)
    else:
        assert (row["status"], *counts(row)) == ("failed", 20, 0, 20, 0) and site[:3] in row["reason"]


def test_every_connection_logs_in_and_misses_are_those_of_redis(trial, tmp_path, shape):
    with servers.running(servers.redis() + " --requirepass sesame", tmp_path) as (_, address):
        server = {"protocol": "redis", "request": "GET key", "address": address}
        row = trial(count=50, server=server | {"on_connect": ["AUTH sesame", "SELECT 2"]}, **shape).row
        with socket.create_connection(("127.0.0.1", int(address.split(":")[1]))) as connection:
            connection.sendall(b"AUTH sesame\r\nINFO stats\r\nQUIT\r\n")
            assert "keyspace_misses:50\n" in connection.makefile().read()
    assert went_well(row, "rate_missed") and counts(row) == (50, 50, 0, 0)
    assert (row["misses"], row["replies"], row["bytes_received"]) == (50, {"nil": 50}, 50 * len("$-1\r\n"))


@pytest.mark.parametrize("workload", ["pingpong", "connect"])
@pytest.mark.parametrize(
    ("login", "said"),
    [
        (False, "nothing was delivered: .*NOAUTH"),
        ("AUTH wrong", "request 1 of server.on_connect .*WRONGPASS"),
    ],
)
def test_a_missing_or_a_wrong_login_fails_the_trial(trial, workload, login, said):
    server = {"protocol": "redis", "command": servers.redis() + " --requirepass sesame", "on_connect": login}
    row = trial(workload=workload, count=20, server=server).row
    assert row["status"] == "failed" and re.search(said, row["reason"]) and not row["received"]


def test_on_connect_is_sent_after_a_reconnect_and_is_in_no_round_trip(trial, shape):
    login_s, seen = 0.15, []

    def serve(connection):
        seen.append(own := [])
        for request in requests_on(connection, "http"):
            own.append(request.split()[0])
            if own[-1] == b"HEAD":
                time.sleep(login_s)
                connection.sendall(OK.removesuffix(b"ok"))
            else:
                connection.sendall(OK.replace(b"OK", b"OK\r\nConnection: close"))
                connection.shutdown(socket.SHUT_WR)
                while connection.recv(65536):
                    pass
                return

    with scripted(serve) as address:
        server = {"protocol": "http", "address": address, "on_connect": "HEAD /login"}
        row = trial(count=4, server=server, **shape).row
    assert counts(row) == (4, 4, 0, 0) and row["replies"] == {"200": 4}
    assert [own for own in seen if b"GET" in own] == [[b"HEAD", b"GET"]] * 4
    if "flows" not in shape:  # one request at a time, so the round trips and three logins fit into the span
        assert row["rtt_mean_ns"] * 4 + 3 * login_s * 1e9 <= row["elapsed_ns"]


@contextlib.contextmanager
def restarting(after, down_s):
    """Stops at one request, and listens again later, or never. Gives its address and what it answered."""
    port, answered, lock, sockets = servers.free_port(), [], threading.Lock(), []

    def listen():
        sockets.append(listener := socket.create_server(("127.0.0.1", port)))
        threading.Thread(target=accept, args=(listener, len(answered)), daemon=True).start()

    def accept(listener, born):
        with contextlib.suppress(OSError):
            while True:
                connection = listener.accept()[0]
                with lock:
                    sockets.append(connection)
                    if listener not in sockets:
                        reset(connection)
                threading.Thread(target=serve, args=(connection, born), daemon=True).start()

    def stop():
        while sockets:
            with contextlib.suppress(OSError), sockets.pop(0) as each:
                each.shutdown(socket.SHUT_RDWR)

    def serve(connection, born):
        with contextlib.suppress(OSError):
            for _ in requests_on(connection, "http"):
                with lock:
                    if not born and len(answered) >= after:
                        if connection in sockets:
                            stop()
                            if down_s:
                                threading.Timer(down_s, listen).start()
                        return
                    connection.sendall(OK)
                    answered.append(1)

    listen()
    try:
        yield f"127.0.0.1:{port}", answered
    finally:
        stop()


def test_a_server_that_restarts_costs_errors_and_is_measured_again(trial, shape):
    with restarting(after=20, down_s=0.2) as (address, answered):
        row = trial(count=1500, server={"protocol": "http", "address": address}, **shape).row
    assert counts(row) == (1500, len(answered), 1500 - len(answered), 0) and len(answered) > 20
    assert row["status"] == "degraded" and "error_replies" in {each["code"] for each in row["warnings"]}


def test_a_server_that_does_not_come_back_fails_the_trial(trial, shape):
    with restarting(after=20, down_s=None) as (address, _):
        row = trial(
            count=40 if "depth" in shape else 25, server={"protocol": "http", "address": address}, **shape
        ).row
    assert row["status"] == "failed" and "it has stopped" in row["reason"] and row["received"] <= 20


def test_a_count_that_one_flow_never_finishes_names_that_flow(trial):
    numbers = itertools.count()

    def serve(connection):
        served = next(numbers) > 0
        for _ in requests_on(connection, "http"):
            connection.sendall(OK * served)

    with scripted(serve) as address:
        server = {"protocol": "http", "address": address}
        row = trial(workload="rpc", flows=3, count=30, stall_timeout="1s", server=server).row
    assert row["status"] == "failed" and "on 1 of a thread's 3 flows" in row["reason"]
    assert counts(row) == (30, 29, 0, 1)


def test_flows_that_redis_has_no_room_for_are_errors(trial):
    server = {"protocol": "redis", "command": servers.redis() + " --maxclients 2"}
    row = trial(workload="rpc", flows=4, count=400, server=server).row
    assert row["status"] == "degraded" and row["received"] + row["errors"] == 400
    assert row["replies"]["status"] == row["received"] and "max number of clients" in row["reason"]


@pytest.mark.parametrize("protocol", ["http", "echo"])
@pytest.mark.parametrize("released", [True, False])
def test_flows_that_wait_for_a_worker_are_named(trial, protocol, released):
    """The last of four flows gets a worker only once the others have fallen silent, or never."""
    numbers, heard = itertools.count(1), []

    def serve(connection):
        if next(numbers) == 4:
            while not released and connection.recv(65536):
                pass
            wait_until(lambda: heard and time.monotonic() > heard[-1] + 2)
        while piece := connection.recv(65536):
            heard.append(time.monotonic())
            connection.sendall(piece if protocol == "echo" else OK)

    with scripted(serve) as address:
        timing = {"warmup": "10ms", "duration": "300ms", "stall_timeout": "30s" if released else "2s"}
        row = trial(workload="rpc", flows=4, server={"protocol": protocol, "address": address}, **timing).row
    if released:
        assert row["status"] == "degraded" and "1 of 4 flows got no reply" in row["reason"]
    else:
        assert row["status"] == "failed" and "on 1 of a thread's 4 flows" in row["reason"]
