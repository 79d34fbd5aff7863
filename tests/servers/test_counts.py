"""socklab's counts against those of real servers."""

import re
import signal
import socket
import threading
import time

import pytest

from lab import servers
from lab.taps import went_well
from lab.waiting import wait_until

SHAPES = [
    {"workload": "pingpong"},
    {"workload": "paced", "rate": 5000, "flows": 2},
    {"workload": "rpc", "flows": 5, "depth": 7},
    {"workload": "rpc", "flows": 4, "threads": 2, "wait": "hybrid"},
    {"workload": "connect"},
    {"workload": "pingpong", "engine": "uring"},
    {"workload": "pingpong", "engine": "uring", "wait": "spin"},
    {"workload": "paced", "rate": 5000, "engine": "uring"},
    {"workload": "rpc", "flows": 5, "depth": 7, "engine": "uring"},
    {"workload": "rpc", "flows": 3, "depth": 2, "engine": "uring", "multishot": False},
]


@pytest.fixture(params=SHAPES, ids=lambda shape: "-".join(map(str, shape.values())))
def shape(request, needs):
    needs(request.param.get("engine", "socket"))
    return request.param


@pytest.fixture
def redis(tmp_path):
    with servers.running(servers.redis(), tmp_path) as found:
        yield found


def ask(address, command):
    with socket.create_connection(("127.0.0.1", int(address.split(":")[1]))) as connection:
        connection.sendall(f"{command}\r\nQUIT\r\n".encode())
        return connection.makefile().read()


def calls(address, command):
    return int(re.search(rf"cmdstat_{command}:calls=(\d+)", ask(address, "INFO commandstats"))[1])


def test_redis_counts_what_socklab_counts(trial, redis, shape):
    process, address = redis
    row = trial(
        count=1234, server={"protocol": "redis", "request": "INCR n", "address": address}, **shape
    ).row
    assert went_well(row, "rate_missed"), row["reason"]
    assert (row["sent"], row["received"], row["errors"], row["lost"]) == (1234, 1234, 0, 0)
    assert calls(address, "incr") == 1234
    assert row["bytes_received"] == sum(len(f":{n}\r\n") for n in range(1, 1235))
    assert row["bytes_sent"] == 1234 * len("*2\r\n$4\r\nINCR\r\n$1\r\nn\r\n")
    assert row["messages_per_s"] == pytest.approx(1234e9 / row["elapsed_ns"], rel=1e-4)
    assert process.poll() is None and row.get("receiver_cpu_ns") is None


def test_nginx_logs_what_socklab_counts_although_it_closes_connections(trial, tmp_path, shape):
    command = servers.nginx(http=f"access_log {tmp_path}/log; keepalive_requests 100;")
    done = trial(count=1234, server={"protocol": "http", "request": "GET /a?b", "command": command}, **shape)
    assert went_well(done.row, "rate_missed"), done.row["reason"]
    assert (done.row["sent"], done.row["received"], done.row["errors"]) == (1234, 1234, 0)
    lines = (tmp_path / "log").read_text().splitlines()
    assert len(lines) == 1234 and all('"GET /a?b HTTP/1.1" 200' in line for line in lines)
    assert done.histograms["rtt"].count == done.series["messages"].sum() == 1234
    assert done.series["bytes"].sum() == done.row["bytes_received"]
    assert shape["workload"] == "connect" or done.roles[0]["evidence"]["reconnects"] >= 7


@pytest.mark.parametrize(
    "shape",
    [
        *SHAPES,
        *(
            {"transport": "udp", "timeout": "30s"} | each
            for each in SHAPES
            if "flows" not in each and each != {"workload": "connect"}
        ),
    ],
    indirect=True,
    ids=str,
)
def test_an_echo_server_returns_every_byte(trial, shape):
    transport = shape.get("transport", "tcp")
    overlapping = transport == "udp" and shape["workload"] == "paced"
    command = servers.datagram_echo() if overlapping else servers.socat_echo(transport)
    server = {"protocol": "echo", "command": command}
    row = trial(count=100, size=200, verify=True, server=server, **shape).row
    # socat has a process for each flow, which may wait for a CPU while the others are served.
    assert went_well(row, "rate_missed", "flows_starved"), row["reason"]
    assert (row["received"], row["bytes_received"], row["strays"]) == (100, 20000, 0)


@pytest.mark.parametrize("workload", ["pingpong", "connect"])
def test_an_echo_may_be_larger_than_all_buffers(trial, workload):
    def echo(connection):
        while piece := connection.recv(65536):
            connection.sendall(piece)

    with servers.scripted(echo) as address:
        row = trial(
            workload=workload, count=2, size="16 MiB", server={"protocol": "echo", "address": address}
        ).row
    assert went_well(row) and row["bytes_received"] == 32 << 20


@pytest.mark.parametrize(
    ("request_", "least"),
    [("GET missing", 5), ("HELLO 3", 100), ("COMMAND", 10000), ("EVAL 'return {1,{2,{}},false}' 0", 20)],
)
def test_replies_of_each_shape_from_redis(trial, redis, request_, least):
    server = {"protocol": "redis", "request": request_, "address": redis[1]}
    row = trial(workload="rpc", depth=3, count=20, server=server).row
    assert went_well(row) and row["received"] == 20 and row["bytes_received"] >= 20 * least


@pytest.mark.parametrize(
    ("server", "site"),
    [
        ({"request": "HEAD /"}, 'return 200 "hello";'),
        ({}, "return 204;"),
        ({}, 'ssi on; ssi_types *; return 200 "in chunks";'),
        ({}, 'chunked_transfer_encoding off; ssi on; ssi_types *; return 200 "until the close";'),
        ({"expect": "3xx"}, "return 301 /elsewhere;"),
        ({"request": "POST /", "body": "é" * 100000}, 'return 200 "hello";'),
        ({"headers": {"X-Key": "yes"}}, 'if ($http_x_key != yes) { return 403; } return 200 "hello";'),
    ],
    ids=range(7),
)
def test_replies_of_each_shape_from_nginx(trial, tmp_path, server, site):
    command = servers.nginx(site, http=f"access_log {tmp_path}/log;")
    row = trial(
        workload="rpc", depth=2, count=30, server={"protocol": "http", "command": command} | server
    ).row
    assert went_well(row) and row["received"] == len((tmp_path / "log").read_text().splitlines()) == 30


def test_error_replies_are_counted_and_are_in_no_delay(trial, redis, shape):
    script = "if redis.call('INCR', 'n') % 4 == 0 then return redis.error_reply('ERR fourth') end return 1"
    done = trial(
        count=200, server={"protocol": "redis", "request": f'EVAL "{script}" 0', "address": redis[1]}, **shape
    )
    row = done.row
    assert (row["sent"], row["received"], row["errors"], row["lost"]) == (200, 150, 50, 0)
    assert row["status"] == "degraded" and "50 of 200 replies were errors" in row["reason"]
    assert "ERR fourth" in row["reason"] and row["replies"] == {"error": 50, "integer": 150}
    assert done.histograms["rtt"].count == len(done.samples["rtt_ns"]) == 150


def test_a_run_whose_every_reply_is_an_error_can_be_read(run):
    server = {"protocol": "http", "command": servers.nginx("return {code};")}
    rows, done = run(server=server, sweep={"vars.code": [200, 404]}, repetitions=2)
    for row in (row for row in rows if row["vars_code"] == 404):
        assert (row["status"], row["errors"], row["received"], row["rtt_p50_ns"]) == (
            "failed",
            200,
            0,
            None,
        )
        assert "HTTP/1.1 404 Not Found" in row["reason"]
        assert row["replies"] == {"404": 200}
    assert "404 Not Found" in done._repr_html_() and "200: 400" in done._repr_html_()
    assert len(done.summary()) == 2


def test_a_run_with_some_errors_shows_and_explains_them(run):
    script = "if redis.call('INCR', 'n') % {every} == 0 then return redis.error_reply('ERR no') end"
    server = {"protocol": "redis", "request": f'EVAL "{script}" 0', "command": servers.redis()}
    _, done = run(server=server, sweep={"vars.every": [1000, 2]}, repetitions=2)
    page = done._repr_html_()
    assert "the server answered “vars.every=2” with errors" in page
    assert "misses" in page and "nil: 400" in page and "error: 200; nil: 200" in page
    assert done.explain().table["name"][0] == "errors"


def test_a_server_that_stops_for_200_ms_shows_in_the_p99(trial, redis):
    process, address = redis

    def stop_for_a_while():
        wait_until(lambda: "cmdstat_get" in ask(address, "INFO commandstats"))
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.2)
        process.send_signal(signal.SIGCONT)

    (stopper := threading.Thread(target=stop_for_a_while)).start()
    server = {"protocol": "redis", "request": "GET a", "address": address}
    row = trial(workload="paced", rate=1000, count=2000, server=server).row
    stopper.join()
    # 200 of the 2,000 requests fall into the stop, and the 20 slowest of them waited over 180 ms.
    assert row["rtt_p99_ns"] > 170e6 and row["received"] == row["sent"]


@pytest.mark.parametrize("shape", [each for each in SHAPES if "wait" not in each], indirect=True, ids=str)
def test_slices_count_every_request_once(in_turns, redis, shape):
    server = {"protocol": "redis", "request": "INCR n", "address": redis[1]}
    trials = in_turns({}, {"nodelay": False}, count=900, server=server, slice="5ms", **shape)
    assert [each.row["received"] for each in trials] == [900, 900]
    assert all(each.row["status"] != "failed" and each.row["lost"] == 0 for each in trials)


def test_the_capacity_search_takes_a_server(run):
    server = {"protocol": "redis", "command": servers.redis()}
    search = {"min_rate": 100, "max_rate": 400, "resolution": "100%"}
    rows, done = run(workload="paced", count=10, server=server, search=search, budget={"errors": "< 1"})
    assert len(done.manifest["search"][0]["steps"]) == len(rows) >= 2
    assert all(row["received"] and row["errors"] == 0 for row in rows)
