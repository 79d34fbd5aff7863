"""Real clients, and some that misbehave."""

import re
import sys
from pathlib import Path

import pytest

import socklab
from lab import servers, tool
from lab.waiting import wait_until

PRINTS = """echo '{"rate": 5}'"""
PING = "redis-cli -h {address} -p {port} ping | grep PONG && " + PRINTS
MANUAL = re.findall(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/clients.md").read_text(), re.S)


def output_of(done, role="sender"):
    return done.roles.set_index("role").loc[role, "commands"][-1]


def codes(row):
    return [each["code"] for each in row["findings"] if each["severity"] != "warning"]


def test_a_client_alone_gets_its_variables_and_its_output_is_stored(run):
    command = "echo {seconds} {milliseconds} {address} {port} {x} $Y; ls -A {scratch}; echo oh >&2; " + PRINTS
    (row,), done = run(command, duration="1.5s", port=1234, vars={"x": "a;b"}, env={"Y": "y"})
    assert (row["status"], row["workload"], row["client_rate"]) == ("ok", "client", 5)
    assert output_of(done)["output"] == '1.5 1500 127.0.0.1 1234 a;b y\n{"rate": 5}\noh\n'
    assert list(done.roles["role"]) == ["sender"] and row["receiver_cpu_ns"] is None


def test_the_cpu_time_of_every_process_of_a_client_is_counted(run):
    burn = f"{sys.executable} -ISc 'import time\nwhile time.process_time() < 0.1: pass'"
    (row,), _ = run(f"{burn}; (({burn}; echo) &) | cat; {PRINTS}")
    assert 0.2e9 <= row["sender_cpu_ns"] <= row["elapsed_ns"] * row["sender_host_cpus"] + 0.1e9


@pytest.mark.parametrize(
    ("command", "code", "cause"),
    [
        (f"{PRINTS}; echo refused >&2; exit 3", "client_failed", "status 3; its last output: refused"),
        ("no-such-client", "client_failed", "status 127"),
        (f"{PRINTS}; kill -9 $$", "client_failed", "was killed by"),
        (f"{PRINTS}; yes", "client_failed", "more than the limit of 4 MiB"),
        (f"{PRINTS}; head -c 5000000 /dev/zero >&2", "client_failed", "more than the limit of 4 MiB"),
        ("true", "metric_unread", "gave no value for client_rate: it printed no JSON object"),
        ("""printf '\\377{"rate": NaN}'""", "metric_unread", "not a finite number"),
    ],
)
def test_a_client_that_misbehaves_fails_its_trial(run, command, code, cause):
    (row,), done = run(command)
    assert (row["status"], codes(row), row.get("client_rate")) == ("failed", [code], None)
    assert row["reason"].startswith("the client on local") and cause in row["reason"]
    assert "failed" in str(done)


def test_a_client_that_hangs_is_killed(run):
    (row,), _ = run(f"{PRINTS}; trap '' TERM; sleep 600", duration="1ms", stall_timeout="200ms")
    assert row["status"] == "failed"
    assert "did not finish within 201ms" in row["reason"] or "silent" in row["reason"]  # on a busy machine


def test_nothing_of_a_client_is_left(run, tmp_path):
    daemon = f"(env -i setsid sleep 600 <&- >&- 2>&- & echo $! >{tmp_path}/pid); echo {{scratch}}; "
    (row,), done = run(daemon + PRINTS)
    assert row["status"] == "ok"
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()
    assert not Path(output_of(done)["output"].split()[0]).exists()


def test_a_server_that_dies_ends_the_client_and_is_named(run, tmp_path):
    command = f"echo $$ >{tmp_path}/pid; redis-cli -h {{address}} -p {{port}} shutdown; exec sleep 600"
    (row,), _ = run(command, server={"command": servers.redis()})
    assert row["status"] == "failed" and row["reason"].startswith("the server on local ended during")
    wait_until(lambda: not Path("/proc", (tmp_path / "pid").read_text().strip()).exists())


def test_a_rate_of_zero_is_no_result(run):
    metrics = {"rate": {"better": "higher"}, "errors": {"better": "lower"}}
    rows, _ = run("""echo '{"rate": {n}, "errors": 0}'""", metrics, sweep={"vars.n": [0, 1]})
    assert {row["client_rate"]: codes(row) for row in rows} == {0: ["metric_zero"], 1: []}


def test_no_secret_of_a_client_is_stored(run, monkeypatch):
    monkeypatch.setenv("KEY", "k3y-987654321")
    command = "echo x: {secret:KEY} --password=typed-s3cret; echo y: 987654"
    metrics = {name: {"better": "higher", "regex": rf"{name}: (\S+)"} for name in "xy"}
    (row,), done = run(command, metrics)
    assert row["status"] == "failed" and row["client_y"] == 987654
    stored = str([row["reason"], row["client_command"], done.roles.to_dict(), done.manifest, str(done)])
    assert "k3y-98" not in stored and "s3cret" not in stored


@pytest.mark.parametrize("proxied", [False, True])
def test_a_client_reaches_a_server_on_another_host(run, ssh_lab, proxied):
    proxy = {"proxy": {"command": servers.haproxy()}} if proxied else {}
    (row,), done = run(PING, server={"command": servers.redis()}, **proxy, **ssh_lab.placement)
    assert (row["status"], row["sender_host"], row["receiver_host"]) == ("ok", "a", "b")
    assert row["sender_cpu_ns"] > 0 and row["receiver_cpu_ns"] > 0
    assert list(done.edges["label"]) == ["main", "proxy"][: 1 + proxied]
    assert (
        f"-p {output_of(done, 'receiver')['command'].split()[4]} " in output_of(done)["command"]
    ) != proxied


def test_a_client_reaches_a_running_server_through_a_proxy_of_its_own(run, tmp_path):
    with servers.running(servers.redis(), tmp_path) as (_, address):
        relay = {"command": f"{tool('socat')} {servers.SOCAT} TCP:{address}"}
        cases = [{"label": "direct", "server.address": address}, {"label": "relayed", "proxy": relay}]
        rows, _ = run(PING, case=cases)
    assert [row["status"] for row in rows] == ["ok", "ok"]


def test_a_client_runs_behind_a_private_link(run, bare_lab):
    (row,), _ = run(PING, server={"command": servers.redis()}, link={"rtt": "40ms"})
    assert row["client_rate"] == 5 and row["elapsed_ns"] >= 80e6  # it connects, and then asks


def test_wrk_is_read_as_it_prints(run):
    metrics = {
        "rate": {"better": "higher", "regex": r"Requests/sec:\s+([\d.]+)"},
        "p50": {"better": "lower", "unit": "us", "regex": r" 50%\s+([\d.]+)"},
        "count": {"better": "higher", "regex": r"(\d+) requests in"},
        "bad": {"better": "lower", "regex": r"Non-2xx or 3xx responses: (\d+)", "default": 0},
    }
    command = str(tool("wrk")) + " -t1 -c1 -T10s --latency -d{seconds}s http://{address}:{port}/"
    (row,), done = run(command, metrics, server={"command": servers.nginx()})
    printed = output_of(done)["output"]
    number, unit = re.search(r" 50% +([\d.]+)(\w+)", printed).groups()
    assert row["client_p50_ns"] == pytest.approx(float(number) * {"us": 1e3, "ms": 1e6, "s": 1e9}[unit])
    assert f"{row['client_rate']:.2f}\n" in printed and f" {row['client_count']} requests" in printed
    assert row["client_bad"] == 0


WRK_ERRORS = "  Socket errors: connect 0, read 7, write 0, timeout 0"
H2LOAD_ERRORS = "requests: 9 total, 9 started, 9 done, 2 succeeded, 7 failed, 0 errored, 0 timeout"


@pytest.mark.parametrize(
    ("line", "regex", "status"),
    [
        ("  Non-2xx or 3xx responses: 7", r"responses: (\d+)", "ok"),
        ("  Non-2xx or 3xx responses: 7", r"^(\d+) requests", "failed"),
        (WRK_ERRORS, r"read (\d+)", "ok"),
        (WRK_ERRORS, r"timeout (\d+)", "failed"),
        (WRK_ERRORS.replace("7", "0"), r"timeout (\d+)", "ok"),
        (H2LOAD_ERRORS, r"(\d+) succeeded", "failed"),
    ],
)
def test_failed_requests_fail_the_trial_unless_a_metric_counts_them(run, line, regex, status):
    metrics = {"rate": {"better": "higher"}, "other": {"better": "lower", "regex": regex, "default": 0}}
    (row,), _ = run(f"echo '{line}'; {PRINTS}", metrics)
    assert (row["status"], "reported 7 " in (row["reason"] or "")) == (status, status == "failed")


def test_a_server_that_answers_h2load_only_with_errors_gives_no_result(run):
    command = (
        str(tool("h2load", "nghttp2-client")) + " --h1 -n20 -H ':method: TRACE' http://{address}:{port}/"
    )
    metrics = {"rate": {"better": "higher", "regex": r"([\d.]+) req/s"}}
    (row,), done = run(command, metrics, server={"command": servers.nginx()})
    assert row["status"] == "failed" and "reported 20 failed requests" in row["reason"]
    assert "client_rate" not in done.summary().dropna(axis="columns")


def test_h2load_speaks_http2_to_nginx_as_the_manual_shows(tmp_path):
    """nginx's own log has each request, with its version."""
    tool("h2load", "nghttp2-client")
    log = f"log_format version $server_protocol; access_log {tmp_path}/log version;"
    nginx = servers.nginx(http=log).replace("{port};", "{port} http2;")
    (tmp_path / "h2.toml").write_text(MANUAL[1].replace("-D{seconds}", "-n200"))
    settings = {"server.command": nginx, "repetitions": 1, "stall_timeout": "60s"}
    done = socklab.run(tmp_path / "h2.toml", allow="commands", out=tmp_path / "out", **settings)
    done.require(client_rate="> 0/s", client_mean="> 1ns")
    assert list(done.trials["client_failed"]) == [0, 0]
    assert (tmp_path / "log").read_text().split() == ["HTTP/2.0"] * 400


BENCH = """import json, socket, sys, library
peer = socket.create_connection(sys.argv[1:3])
trips = library.ping(peer, 8)  # a clock that ticks with each round trip does not mind a busy machine
print(f"Calls/sec: {8_000 / trips:,.1f}")
print(json.dumps({"latency": {"p99": 1000 * trips}}, indent=2))
"""
LIBRARY = """def ping(peer, calls, depth=DEPTH):
    replies = peer.makefile("rb")
    for _ in range(calls // depth):
        peer.sendall(b"PING\\r\\n" * depth)
        assert replies.read(7 * depth) == b"+PONG\\r\\n" * depth
    return calls // depth
"""


def test_two_builds_of_a_library_take_one_short_file(tmp_path):
    tool("redis-server")
    (tmp_path / "bench.py").write_text(BENCH)
    for build, depth in (("old", "1"), ("new", "4")):
        (tmp_path / build).mkdir()
        (tmp_path / build / "library.py").write_text(LIBRARY.replace("DEPTH", depth))
    text = MANUAL[0].replace("/opt/builds", str(tmp_path)).replace("python3", f"{sys.executable} -S")
    (tmp_path / "builds.toml").write_text(text)
    assert len(text.splitlines()) <= 15
    settings = {"repetitions": 3, "stall_timeout": "60s"}
    done = socklab.run(tmp_path / "builds.toml", allow="commands", out=tmp_path / "out", **settings)
    answer = "“vars.build=new” is 4.00× higher than the baseline “vars.build=old” in client rate"
    assert " ".join(str(done).split()).startswith(answer)
    assert list(done.summary()["client_p99_ns"]) == [8e6, 2e6]


def test_a_table_does_not_cut_a_reason_inside_its_brackets(run):
    metrics = {"rate": {"better": "higher", "regex": r"x: (.+)"}}
    _, done = run(
        "echo x: {x}", metrics, case=[{"label": "one", "vars.x": 1}, {"label": "two", "vars.x": "(a; b)"}]
    )
    table = str(done).partition("What the client measured")[2].partition("CPU is")[0]
    assert "failed: " in table and table.count("(a") == table.count("b)")
