"""Our client against nginx, openssl s_server, a proxy, and servers that misbehave."""

import socket
import threading
from collections import Counter

import pytest

import socklab
from lab import servers, tool
from lab.certificates import Issued, scripted_tls, tls_nginx
from socklab.trial import Placement, run_trial

REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello"


def http(command):
    return {"protocol": "http", "command": command}


def s_server(options="", cert="{tls_cert}", key="{tls_key}"):
    files = f"-cert {cert} -key {key}"
    return http(f"exec {tool('openssl')} s_server -quiet -www -accept {{address}}:{{port}} {files} {options}")


def logging_nginx(log, more=""):
    form = "log_format tls '$ssl_protocol $ssl_cipher $ssl_session_reused $ssl_server_name $host';"
    return http(tls_nginx(more, log=f"{log} tls").replace("http {", f"http {{ {form}"))


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_the_columns_agree_with_nginxs_log(measured, tmp_path, version):
    tls = {"version": version, "resume": True, "server_name": "shop.test"}
    row = measured(workload="connect", count=20, tls=tls, server=logging_nginx(tmp_path / "log"))
    agreed = f"TLSv{version} {row['tls_cipher']}"
    logged = Counter((tmp_path / "log").read_text().splitlines())
    assert logged == {f"{agreed} . shop.test shop.test": 1, f"{agreed} r shop.test shop.test": 19}
    assert row["received"] == 20 and row["resumed_share"] == 19 / 20


@pytest.mark.parametrize("version", ["1.2", "1.3"])
@pytest.mark.parametrize("flows", [1, 5])
def test_a_flow_shakes_hands_again_when_nginx_closes(measured, tmp_path, version, flows):
    server = logging_nginx(tmp_path / "log", "keepalive_requests 4;")
    row = measured(
        workload="rpc", flows=flows, count=100, tls={"version": version, "resume": True}, server=server
    )
    assert (row["received"], row["errors"]) == (100, 0) and row["handshakes"] >= 25
    assert len((tmp_path / "log").read_text().splitlines()) == 100
    assert row["resumed_share"] * row["handshakes"] > row["handshakes"] - flows - 0.5


def test_a_server_that_resumes_nothing_degrades_the_trial(trial):
    server = http(tls_nginx("ssl_session_tickets off; ssl_session_cache off;"))
    row = trial(workload="connect", count=5, tls={"resume": True}, server=server).row
    assert row["status"] == "degraded" and "resumed no session" in row["reason"]


@pytest.mark.parametrize("workload", ["rpc", "connect"])
@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_s_server_answers(measured, workload, version):
    server = s_server(f"-tls{version.replace('.', '_')}")
    row = measured(workload=workload, count=5, tls=True, server=server)
    assert (row["received"], row["errors"], row["tls_version"]) == (5, 0, version)


@pytest.mark.parametrize("workload", ["rpc", "connect"])
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"days": (-2, -1)}, "certificate has expired"),
        ({"issuer": None}, "self-signed certificate"),
        ({"name": "other.test"}, "hostname mismatch, as it is not for localhost"),
    ],
)
def test_a_bad_certificate_is_refused_with_the_reason(trial, authority, issue, workload, fault, reason):
    bad = issue("server", **fault)
    settings = {"workload": workload, "count": 3, "server": s_server(cert=bad.cert, key=bad.key)}
    row = trial(tls={"ca": authority.cert}, **settings).row
    assert row["status"] == "failed" and reason in row["reason"] and not row.get("received")
    assert trial(tls={"verify": False}, **settings).row["received"] == 3


def test_a_running_server_is_verified_by_its_address_and_the_hosts_authorities(trial, authority, issue):
    def serve(connection):
        for _ in servers.requests_on(connection, "http"):
            connection.sendall(REPLY)

    with scripted_tls(issue("server"), serve) as address:

        def row(name, **tls):
            server = {"protocol": "http", "address": address.replace("127.0.0.1", name)}
            return trial(count=3, family="ipv4", server=server, tls=tls or True).row

        assert row("localhost", ca=authority.cert)["received"] == 3
        assert "not for 127.0.0.1" in row("127.0.0.1", ca=authority.cert)["reason"]
        assert "unable to get local issuer certificate" in row("localhost")["reason"]


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_a_server_gets_the_clients_certificate_with_its_chain(trial, authority, issue, version):
    middle = issue("middle", authority=True)
    client = issue("client", middle)
    client.cert.write_bytes(client.cert.read_bytes() + middle.cert.read_bytes())
    server = s_server(f"-Verify 2 -verify_return_error -CAfile {authority.cert}")

    def row(**tls):
        return trial(count=3, server=server, tls={"version": version, **tls}).row

    assert row(cert=client.cert, key=client.key)["received"] == 3
    refused = row()
    assert refused["status"] == "failed" and "alert" in refused["reason"]


def test_redis_is_loaded_and_asked_over_tls(measured):
    files = "--tls-cert-file {tls_cert} --tls-key-file {tls_key} --tls-ca-cert-file {tls_cert}"
    server = {
        "protocol": "redis",
        "command": servers.redis().replace("--port", f"--port 0 {files} --tls-port"),
        "load": {"request": "SET k:{seq} {bytes:20KiB}", "count": 50},
        "request": "GET k:{uniform:50}",
    }
    row = measured(workload="rpc", flows=2, depth=4, count=100, tls={"cert": True}, server=server)
    assert (row["received"], row["errors"], row["misses"]) == (100, 0, 0)


def test_a_proxy_can_end_tls(trial):
    listen = servers.SOCAT.replace("TCP-", "OPENSSL-") + ",cert={tls_cert},key={tls_key},verify=0"
    command = f"{tool('socat')} {listen} TCP:{{target_address}}:{{target_port}},nodelay"
    done = trial(count=20, tls=True, verify=True, proxy={"command": command})
    assert done.row["received"] == 20 and done.row["tls_version"] == "1.3", done.row["reason"]
    assert "tls" not in done.roles[1]["evidence"]


@pytest.mark.parametrize("workload", ["rpc", "connect"])
@pytest.mark.parametrize(
    ("serve", "reason"),
    [
        (lambda connection: connection.recv(65536) and connection.sendall(REPLY), "handshake failed"),
        (lambda connection: None, "closed during the TLS handshake"),
        (lambda connection: [*iter(lambda: connection.recv(65536), b"")], "handshake had not ended"),
    ],
)
def test_a_server_without_tls_fails_the_trial(trial, workload, serve, reason):
    patience = {"stall_timeout": "300ms"} if "not ended" in reason else {}
    with servers.scripted(serve) as address:
        server = {"protocol": "http", "address": address}
        row = trial(workload=workload, count=3, tls=True, server=server, **patience).row
    assert row["status"] == "failed" and reason in row["reason"]


@pytest.mark.parametrize("flows", [1, 3])
def test_replies_in_records_of_one_byte_are_counted(measured, tmp_path, flows):
    def serve(connection):
        for _ in servers.requests_on(connection, "http"):
            for byte in REPLY:
                connection.sendall(bytes([byte]))

    with scripted_tls(Issued(tmp_path, "server"), serve) as address:
        server = {"protocol": "http", "address": address}
        row = measured(workload="rpc", flows=flows, depth=3, count=30, tls={"verify": False}, server=server)
    assert (row["received"], row["errors"], row["bytes_received"]) == (30, 0, 30 * len(REPLY))


def test_a_server_that_awaits_close_notify_gets_it(measured, tmp_path):
    answered = threading.Semaphore(0)

    def serve(connection):
        connection.recv(65536)
        connection.sendall(REPLY.replace(b"OK", b"OK\r\nConnection: close"))
        connection.unwrap().close()
        answered.release()

    with scripted_tls(Issued(tmp_path, "server"), serve) as address:
        server = {"protocol": "http", "address": address}
        measured(workload="connect", count=5, tls={"verify": False}, server=server)
        assert all(answered.acquire(timeout=30) for _ in range(5))


def test_an_idle_connection_that_was_closed_is_opened_again(measured, tmp_path):
    def serve(connection):
        connection.recv(65536)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # so the close leaves with the reply
        connection.sendall(REPLY)

    with scripted_tls(Issued(tmp_path, "server"), serve) as address:
        row = measured(count=10, tls={"verify": False}, server={"protocol": "http", "address": address})
    assert (row["received"], row["errors"], row["handshakes"]) == (10, 0, 10)


def test_a_request_that_a_server_drops_is_an_error(trial, tmp_path):
    """It must not pass for one that crossed the close of an idle connection, which is sent again."""

    def serve(connection):
        requests = servers.requests_on(connection, "http")
        for _ in range(2):
            next(requests, None)
            connection.sendall(REPLY)
        next(requests, None)

    with scripted_tls(Issued(tmp_path, "server"), serve) as address:
        row = trial(count=12, tls={"verify": False}, server={"protocol": "http", "address": address}).row
    assert (row["received"], row["errors"]) == (8, 4)


def test_a_client_gets_the_throw_away_certificate(local):
    fetch = "echo GET / | openssl s_client -quiet -verify_return_error -CAfile {tls_cert} {address}:{port}"
    client = {
        "command": f"{{tls}} && {fetch}; echo size=5",
        "metrics": {"size": {"better": "higher", "regex": r"hellosize=(\d)"}},
    }
    (case,) = socklab.Scenario(
        tls=True, client=client, server={"command": tls_nginx()}, stall_timeout="30s"
    ).cases()
    row = run_trial(case, Placement([local], [local]), 0).row
    assert row["client_size"] == 5 and "tls_version" not in row, row["reason"]


def test_tls_is_refused_with_a_client_that_shows_no_use_of_it():
    client = {"command": "wrk http://{address}:{port}/", "metrics": {"rate": {"better": "higher"}}}
    with pytest.raises(socklab.InputError, match="makes its own connections"):
        socklab.Scenario(tls=True, client=client, server={"command": tls_nginx()})
    client["command"] = "wrk https://{address}:{port}/"
    with pytest.raises(socklab.InputError, match="makes its own traffic"):
        socklab.Scenario(tls={"version": "1.2"}, client=client, server={"command": tls_nginx()})
