"""Every TCP workload runs over TLS between two agents, or says why it cannot."""

import pytest

import socklab
from lab import servers
from lab.trials import run_in_turns
from socklab.trial import Placement

REFUSES_DYNAMIC = 'case $1 in *-dynamic) echo GLIBC_2.34 not found >&2; exit 1 ;; esac; exec "$@"'
TIGHT = {"send_buffer": "8KiB", "recv_buffer": "64KiB"}
TRAFFIC = {
    "pingpong": {},
    "spinning": {"wait": "spin", "count": 20},
    "pipelined": {"workload": "rpc", "flows": 70, "threads": 2, "depth": 8},
    "both ends write": {"workload": "rpc", "size": 300_001, "depth": 4, "count": 12, **TIGHT},
    "small reply": {"workload": "rpc", "size": 50_000, "response_size": 16, "wait": "epoll"},
    "paced": {"workload": "paced", "rate": 5000},
    "tiered": {"workload": "tiered"},
    "connect": {"workload": "connect", "threads": 2, "size": 40_000, "count": 20},
    "forward": {"workload": "stream", "size": 100, "flows": 3},
    "reverse": {"workload": "stream", "direction": "reverse"},
    "both": {"workload": "stream", "direction": "both", "size": 100_000, "flows": 2, "count": 40, **TIGHT},
}


@pytest.mark.parametrize("version", ["1.2", "1.3"])
@pytest.mark.parametrize("name", TRAFFIC)
def test_every_byte_arrives(measured, name, version):
    settings = {"count": 200, "verify": True} | TRAFFIC[name]
    row = measured(tls={"version": version}, **settings)
    assert row["sent"] == row["received"] >= settings["count"] * (name != "paced")
    assert row["tls_version"] == version and row["tls_library"].startswith("OpenSSL")
    assert row["tls_cipher"].startswith("TLS_") == (version == "1.3")


def test_a_relay_sees_only_records_of_tls(measured, tmp_path):
    """Each begins with its type, the version and its length."""
    relay = servers.socat_proxy().replace(" -t 30 ", f" -t 30 -r {tmp_path}/up ")
    assert measured(tls=True, count=10, proxy={"command": relay})["received"] == 10
    wire, types = (tmp_path / "up").read_bytes(), []
    while wire:
        assert wire[1] == 3
        types.append(wire[0])
        wire = wire[5 + int.from_bytes(wire[3:5]) :]
    assert types[0] == 22 and types.count(23) > 10 and set(types) <= {20, 22, 23}


@pytest.mark.parametrize(
    "cipher", ["TLS_CHACHA20_POLY1305_SHA256", "ECDHE-RSA-AES128-GCM-SHA256", "ECDHE-ECDSA-AES256-GCM-SHA384"]
)
def test_a_cipher_brings_its_version_and_its_kind_of_key(measured, cipher):
    assert measured(tls={"cipher": cipher}, count=5)["tls_cipher"] == cipher


@pytest.mark.parametrize("version", ["1.2", "1.3"])
@pytest.mark.parametrize("resume", [False, True])
def test_every_connection_but_the_first_resumes(trial, version, resume):
    done = trial(workload="connect", count=20, tls={"version": version, "resume": resume, "cert": True})
    row = done.row
    assert row["handshakes"] == 20 and row["resumed_share"] == (19 / 20 if resume else 0)
    assert done.roles[1]["evidence"]["tls"]["resumed"] == 19 * resume
    assert row["handshakes_per_s"] == row["messages_per_s"]
    assert 0 < row["handshake_mean_ns"] < row["rtt_mean_ns"] - row["connect_mean_ns"]


@pytest.mark.parametrize("secured", [True, False])
def test_the_backend_has_tls_unless_it_is_turned_off(trial, secured):
    roles = trial(workload="tiered", count=5, tls={"backend": secured}).roles
    assert ["tls" in role["evidence"] for role in roles] == [True, True, secured]


def test_the_receiver_checks_a_clients_certificate(trial, authority, issue):
    def row(client):
        return trial(count=5, tls={"ca": authority.cert, "cert": client.cert, "key": client.key}).row

    assert row(issue("good"))["received"] == 5
    refused = row(issue("old", days=(-2, -1)))
    assert refused["status"] == "failed" and "expired" in refused["reason"]


@pytest.mark.parametrize("workload", ["rpc", "connect", "stream"])
def test_cases_with_and_without_tls_take_turns(local, workload):
    timing = {"duration": "40ms", "warmup": "10ms", "slice": "10ms", "stall_timeout": "30s"}
    cases = socklab.Scenario(workload=workload, verify=True, sweep={"tls": [False, True]}, **timing).cases()
    plain, secured = (each.row for each in run_in_turns(cases, Placement([local], [local])))
    assert "tls_version" not in plain and secured["tls_version"] == "1.3"
    assert secured["status"] in ("ok", "degraded"), secured["reason"]
    assert secured["sent"] == secured["received"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"transport": "udp"}, "cannot run over udp"),
        ({"transport": "shm"}, "cannot run over shm"),
        ({"workload": "tiered", "backend.transport": "unix"}, "tls.backend = false"),
        ({"receiver.engine": "uring"}, "uring engine cannot carry TLS"),
        ({"timestamps": True}, "`timestamps`"),
        ({"fast_path": True}, "`fast_path`"),
        ({"workload": "stream", "zerocopy": "sendfile"}, "`zerocopy`"),
        ({"workload": "stream", "skip_copy": True}, "`skip_copy`"),
        ({"workload": "stream", "tool": "iperf3"}, "iperf3 cannot speak TLS"),
        ({"tls.cipher": "TLS_NO_SUCH_CIPHER"}, "has no cipher suite"),
        ({"tls.cipher": "NO-SUCH-CIPHER"}, "has no cipher suite"),
    ],
)
def test_what_cannot_have_tls_is_unsupported(trial, settings, words):
    row = trial(tls=True, duration=1, **settings).row
    assert row["status"] == "unsupported" and words in row["reason"] and not row.get("received")


def test_a_host_on_which_the_dynamic_agent_cannot_start_is_unsupported(trial, local_with):
    host = local_with(launcher="standalone", prefix=["sh", "-c", REFUSES_DYNAMIC, "sh"])
    row = trial(on=host, tls=True, count=5).row
    assert row["status"] == "unsupported" and "GLIBC_2.34 not found" in row["reason"]
    assert trial(on=host, count=5).row["received"] == 5


def test_a_host_without_openssl_is_unsupported(trial, local_with, tmp_path):
    for name in ("libssl.so.3", "libssl.so.1.1"):
        (tmp_path / name).touch()
    host = local_with(launcher="standalone", prefix=["env", f"LD_LIBRARY_PATH={tmp_path}"])
    row = trial(on=host, tls=True, count=5).row
    assert row["status"] == "unsupported" and "install the library" in row["reason"]
