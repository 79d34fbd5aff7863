"""Mixes, fields and the loading phase, as real servers see them."""

import re
import socket
import time
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import socklab
from lab import servers
from lab.taps import went_well
from socklab.report.chapter import Chapter
from socklab.report.short import short_text

SHAPES = [
    {"workload": "pingpong"},
    {"workload": "paced", "rate": 20000, "flows": 2},
    {"workload": "rpc", "flows": 4, "threads": 2, "depth": 7, "senders": 2},
    {"workload": "rpc", "flows": 3, "depth": 7, "engine": "uring"},
    {"workload": "connect", "threads": 2},
]
MIX = [
    {"name": "get", "weight": 3, "request": "GET k:{uniform:2000}"},
    {"name": "set", "weight": 1, "request": "SET new:{seq} {bytes:1 KiB}"},
]


@pytest.fixture(params=SHAPES, ids=lambda shape: "-".join(map(str, shape.values())))
def shape(request, needs):
    needs(request.param.get("engine", "socket"))
    return request.param


@pytest.fixture
def redis(tmp_path):
    with servers.running(servers.redis(), tmp_path) as (_, address):
        yield address


def ask(address, command):
    with socket.create_connection(("127.0.0.1", int(address.split(":")[1]))) as connection:
        connection.sendall(f"{command}\r\nQUIT\r\n".encode())
        return connection.makefile().read()


def by_name(done):
    return {row["name"]: row for row in done.requests}


def test_redis_counts_each_name_and_the_misses_as_socklab_does(trial, redis, shape):
    load = {"request": "MSET k:{seq} {bytes:10}", "count": 1000}
    done = trial(
        count=800, server={"protocol": "redis", "address": redis, "requests": MIX, "load": load}, **shape
    )
    assert went_well(done.row, "rate_missed"), done.row["reason"]
    info, rows = ask(redis, "INFO all"), by_name(done)
    calls = {name: int(count) for name, count in re.findall(r"cmdstat_(\w*[gs]et):calls=(\d+)", info)}
    assert calls == {"mset": 1000} | {name: row["received"] for name, row in rows.items()}
    assert f"keyspace_misses:{rows['get']['misses']}\n" in info and 0 < rows["get"]["misses"] < calls["get"]
    assert f"db0:keys={1000 + calls['set']}," in info
    assert done.row["sent"] == 800 * shape.get("senders", 1)
    for column in ("sent", "received", "errors", "misses", "bytes_sent", "bytes_received", "messages_per_s"):
        assert sum(row[column] for row in rows.values()) == pytest.approx(done.row[column], rel=1e-9)
    assert max(row["rtt_max_ns"] for row in rows.values()) == done.row["rtt_max_ns"]
    assert ask(redis, "STRLEN new:0\r\nEXISTS k:0 k:999 k:1000").startswith(":1024\n:2\n")


def test_nginx_logs_each_request_once_although_it_closes_connections(trial, tmp_path, shape):
    log = "log_format own '$request_method $uri $status $request_length $http_x_all $http_x_own';"
    http = f"{log} access_log {tmp_path}/log own; keepalive_requests 50;"
    requests = [
        {"name": "page", "request": "GET /a/{seq}"},
        {"name": "head", "request": "HEAD /a/{seq}"},
        {"name": "gone", "request": "GET /gone/{seq}", "headers": {"X-Own": "k{zipf:1}"}},
    ]
    command = servers.nginx('if ($uri ~ gone) { return 404; } return 200 "hello";', http)
    server = {"protocol": "http", "command": command, "requests": requests, "headers": {"X-All": "a"}}
    done = trial(count=600, server=server, **shape)
    lines = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert len({(method, path) for method, path, *_ in lines}) == len(lines) == done.row["sent"]
    rows = by_name(done)
    assert Counter((method, status, *headers) for method, _, status, _, *headers in lines) == {
        ("GET", "200", "a", "-"): rows["page"]["received"],
        ("HEAD", "200", "a", "-"): rows["head"]["received"],
        ("GET", "404", "a", "k0"): rows["gone"]["errors"],
    }
    assert (done.row["status"], rows["gone"]["received"], rows["gone"]["rtt_p50_ns"]) == ("degraded", 0, None)
    assert sum(int(line[3]) for line in lines) == done.row["bytes_sent"]


@pytest.mark.parametrize("workload", ["rpc", "connect"])
def test_a_mix_and_its_load_go_over_tls_too(trial, workload):
    tls = (
        "--port 0 --tls-port {port} --tls-cert-file {tls_cert} --tls-key-file {tls_key} --tls-auth-clients no"
    )
    load = {"request": "SET k:{seq} {bytes:1KiB}", "count": 2000}
    server = {"protocol": "redis", "command": f"{servers.redis()} {tls}", "requests": MIX, "load": load}
    done = trial(workload=workload, count=40, tls=True, server=server)
    assert (done.row["received"], done.row["misses"]) == (40, 0), done.row["reason"]
    assert sum(row["received"] for row in done.requests) == 40


def test_a_body_with_fields_has_the_right_length(trial):
    bodies = []

    def serve(connection):
        stream = connection.makefile("rb")
        while head := b"".join(iter(lambda: stream.readline().strip(), b"")):
            bodies.append(stream.read(int(re.search(rb"Content-Length: (\d+)", head)[1])).decode())
            connection.sendall(b"HTTP/1.1 204 Fine\r\n\r\n")

    entry = {"request": "POST /{seq}", "headers": {"X": "{seq}"}, "body": '{"é": {seq}, "v": "{bytes:82}"}'}
    with servers.scripted(serve) as address:
        trial(count=120, server={"protocol": "http", "address": address, "requests": [entry]})
    found = [re.fullmatch(r'\{"é": (\d+), "v": "([\w-]{82})"\}', body).groups() for body in bodies]
    assert [int(number) for number, _ in found] == list(range(120))
    assert len({value for _, value in found}) == 120


def test_the_keys_that_the_server_saw_have_their_distributions(trial, redis):
    """The seed is fixed, and so are the p-values."""
    requests = [
        {"weight": 2, "request": "HINCRBY zipf {zipf:1000} 1"},
        {"weight": 1, "request": "HINCRBY uniform {uniform:1000} 1"},
        {"weight": 1, "request": "SADD large {uniform:1000000}"},
    ]
    server = {"protocol": "redis", "address": redis, "requests": requests}
    done = trial(workload="rpc", flows=2, threads=2, depth=200, senders=2, count=60_000, server=server)
    counts = [row["received"] for row in done.requests]
    assert stats.chisquare(counts, [60_000, 30_000, 30_000]).pvalue > 0.001
    for name, weights in (("zipf", 1 / np.arange(1, 1001)), ("uniform", np.ones(1000))):
        pairs = np.array(re.findall(r"(?m)^\d+$", ask(redis, f"HGETALL {name}")), int).reshape(-1, 2)
        seen = np.bincount(pairs[:, 0], pairs[:, 1], 1000)
        assert stats.chisquare(seen, weights / weights.sum() * seen.sum()).pvalue > 0.001
    distinct = int(ask(redis, "SCARD large").split()[0][1:])
    assert distinct == pytest.approx(1e6 * -np.expm1(-counts[2] / 1e6), abs=100)


def test_the_cases_of_a_round_get_the_same_requests_and_each_round_others(run):
    seen = []

    def serve(connection):
        seen.append(own := [])
        for line in connection.makefile("rb"):
            own.append(line)
            connection.sendall(b"\n")

    with servers.scripted(serve) as address:
        server = {"protocol": "framed", "address": address, "frame": {"size": 1}}
        server["requests"] = ["a {zipf:1000}\n", "b {uniform:1000} {bytes:20}\n"]
        for _ in range(2):
            run(workload="rpc", server=server, sweep={"depth": [1, 4]}, repetitions=2, seed=5)
    assert seen[0] == seen[1] == seen[4] == seen[5] != seen[2] == seen[3] == seen[6] == seen[7]


def test_an_error_in_the_loading_phase_fails_the_trial(trial, redis):
    load = {"request": "INCRBY k 922337203685477580{seq}", "count": 1000}
    row = trial(count=10, server={"protocol": "redis", "address": redis, "load": load}).row
    assert row["status"] == "failed" and re.search("server.load.*overflow.*loading phase", row["reason"])
    assert "cmdstat_ping" not in ask(redis, "INFO commandstats")


@pytest.mark.parametrize("request_text", ["RPUSH list {seq}", "RPUSH list 0"])
def test_loading_waits_for_a_redis_that_reads_its_data_and_repeats_nothing(trial, request_text):
    answered = []

    def serve(connection):
        lines = connection.makefile("rb")
        for count in lines:
            words = [next(lines).strip() for _ in range(2 * int(count[1:]))][1::2]
            answered.append(words[-1])
            connection.sendall(b"-LOADING the dataset\r\n" if len(answered) <= 5 else b":1\r\n")

    with servers.scripted(serve) as address:
        load = {"request": request_text, "count": 300}
        row = trial(count=10, server={"protocol": "redis", "address": address, "load": load}).row
    assert (row["received"], row["errors"]) == (10, 0), row["reason"]
    keys = [b"%d" % (number if "seq" in request_text else 0) for number in range(300)]
    assert answered == [b"0"] * 5 + keys + [b"PING"] * 10


def test_a_redis_that_never_ends_its_own_loading_fails_the_trial(trial):
    def serve(connection):
        for _ in servers.requests_on(connection, "redis"):
            connection.sendall(b"-LOADING the dataset\r\n")

    with servers.scripted(serve) as address:
        server = {"protocol": "redis", "address": address, "load": {"request": "PING", "count": 5}}
        row = trial(count=10, server=server, stall_timeout="1s").row
    assert row["status"] == "failed" and re.search("LOADING|stall_timeout", row["reason"])


@pytest.mark.idle
def test_loading_may_outlast_the_limit_on_a_set_up_and_is_in_no_figure(trial, monkeypatch):
    monkeypatch.setattr("socklab.trial.dispatch.SET_UP_S", 3 - 30)  # beyond the stall_timeout of 30 s

    def serve(connection):
        for line in connection.makefile("rb"):
            time.sleep(0.1 if line == b"load\n" else 0)
            connection.sendall(line)

    with servers.scripted(serve) as address:
        server = {"protocol": "framed", "address": address, "frame": {"delimiter": "\n"}, "request": "a\n"}
        row = trial(count=10, server=server | {"load": {"request": "load\n", "count": 35}}).row
    assert (row["received"], row["bytes_sent"], row["bytes_received"]) == (10, 20, 20), row["reason"]


def test_a_mix_keeps_its_counts_in_slices(in_turns):
    load = {"request": "SET k:{seq} v", "count": 2000}
    server = {"protocol": "redis", "command": servers.redis(), "requests": MIX, "load": load}
    for done in in_turns({"depth": 1}, {"depth": 3}, workload="rpc", server=server, count=3000):
        assert sum(row["received"] for row in done.requests) == done.row["received"] == 3000
        assert done.row["misses"] == 0


def test_a_run_stores_and_shows_each_name_but_no_password(run, tmp_path):
    file = tmp_path / "two.toml"
    file.write_text(f"""
        workload = "rpc"
        sweep.vars.appendonly = ["no", "yes"]
        [server]
        protocol = "redis"
        command = "{servers.redis()} --requirepass hunter2345 --appendonly {{appendonly}}"
        on_connect = [{{ request = "AUTH hunter2345" }}]
        load = {{ request = "SET k:{{seq}} {{bytes:10B}}", count = 100000 }}
        requests = [
          {{ name = "<get>", weight = 90, request = "GET k:{{zipf:100000}}" }},
          {{ name = "set", weight = 10, request = "SET k:{{uniform:100000}} {{bytes:10B}}" }},
          {{ name = "set", weight = 1, request = "AUTH hunter2345" }},
        ]""")
    rows, done = run(file)
    assert [(row["received"], row["errors"], row["misses"]) for row in rows] == [(200, 0, 0)] * 2
    table = socklab.load(done.folder).requests
    assert list(table["name"]) == ["<get>", "set"] * 2 and table["received"].sum() == 400
    assert done.histogram(rows[0]["case"], "rtt:set")["count"].sum() == table["received"][1]
    assert re.search(r"appendonly=yes +<get>", short_text(done._summary))
    assert "Each request" in Chapter(done._summary).markdown() and "&lt;get&gt;" in done._repr_html_()
    assert "hunter2345" not in f"{rows} {done.manifest} {(done.folder / 'scenario.toml').read_text()}"


@pytest.mark.parametrize("secret", ["a{seq}b", "a{zipf:x", "{hex:41}{random:5}"])
def test_a_secret_that_looks_like_a_field_is_sent_as_it_is(run, redis, monkeypatch, secret):
    monkeypatch.setenv("WORD", secret)
    run(server={"protocol": "redis", "address": redis, "requests": ["SET k {secret:WORD}"]})
    assert ask(redis, "GET k").split()[1] == secret


def case_of(**server):
    return socklab.Scenario(server={"protocol": "redis", "command": "true"} | server).cases()[0]


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"request": "GET {zipf}"}, "write it as {zipf:1000}"),
        ({"request": "GET {zipf:0}"}, "outside the limits"),
        ({"request": "GET {zipfian:10}"}, "did you mean {zipf:1000}"),
        ({"request": "GET {uniform:{keys}}"}, "not a whole field"),
        ({"request": "SET k {bytes:1GiB}"}, "16 MiB"),
        ({"request": "SET {bytes:9MiB} {bytes:9MiB}"}, "16 MiB"),
        ({"request": "GET " + "{seq}" * 1001}, "1,000 fields"),
        ({"request": "PING", "requests": ["PING"]}, "keep one"),
        ({"requests": ["PING"] * 101}, "limit of 100"),
        ({"requests": [{"request": "PING", "wieght": 1}]}, "requests[1].wieght: unknown key"),
        ({"requests": [{"request": "PING", "weight": -1}]}, "not a weight"),
        ({"requests": [{"request": "PING", "weight": 0}]}, "weight above 0"),
        ({"requests": [{"request": "PING", "body": "a"}]}, "only with protocol"),
        ({"requests": [{"name": "a"}]}, "either a request or a request_file"),
        ({"load": {"request": "PING"}}, "needs a count"),
        ({"load": {"request": "SET {seq:9} v", "count": 1}}, "server.load: the field"),
        ({"on_connect": "SELECT {seq}"}, "remove its fields"),
        ({"protocol": "http", "body": "{seq}", "headers": {"Content-Length": 1}}, "remove Content-Length"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(server, words):
    with pytest.raises(socklab.InputError, match=re.escape(words)):
        case_of(**server)


def test_the_buffers_of_all_flows_have_a_limit():
    server = {"protocol": "redis", "command": "true", "request": "SET k {bytes:1MiB}"}
    with pytest.raises(socklab.InputError, match="256 MiB"):
        socklab.Scenario(workload="rpc", flows=256, server=server)


def test_mixes_and_loads_can_be_swept_and_shape_the_id_but_names_do_not():
    server = {"protocol": "redis", "command": "true", "load.request": "SET {seq} {bytes:{value}}"}
    mixes = [[{"name": "a", "request": text}] for text in ("GET {seq}", "GET {zipf:9}")]
    sweep = {"server.requests": mixes, "server.load.count": [1, 2], "vars.value": ["1 KiB", 5]}
    cases = socklab.Scenario(server=server, sweep=sweep).cases()
    assert len({case.id for case in cases}) == 8 and not any(case.warnings for case in cases)
    assert case_of(requests=mixes[0]).id == case_of(requests=["GET {seq}"]).id
