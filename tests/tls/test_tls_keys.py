"""The keys of [tls], its files, and where private keys never go."""

from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

import socklab
from lab import tool
from lab.certificates import tls_nginx
from socklab.scenario.loading import load_scenario
from socklab.secrecy.private_keys import without_keys
from socklab.settings.certificates import read_pair
from socklab.store import StoredRun

QUICK = {"repetitions": 1, "count": 20, "warmup": 0, "stall_timeout": "30s", "progress": False}


def case(**settings):
    return socklab.Scenario(**settings).cases()[0]


def test_only_a_case_with_tls_has_another_id():
    assert case().id == case(tls=False).id != case(tls=True).id != case(tls={"version": 1.2}).id
    assert case(tls={"version": "TLSv1.3"}).id == case(tls={"version": 1.3}).id


@pytest.mark.parametrize(
    ("tls", "words"),
    [
        ({"version": "1.1"}, 'use "1.2", "1.3"'),
        ({"version": "1.2", "cipher": "TLS_AES_128_GCM_SHA256"}, "belongs to TLS 1.3"),
        ({"cipher": "HIGH:!aNULL"}, "one cipher suite"),
        ({"server_name": "a.test:443"}, "with no port"),
        ({"ca": "/dev/null"}, "nothing to verify"),
        ({"cert": "/dev/zero"}, "not a file of at most"),
        ({"cert": "missing.pem"}, "cannot read"),
        ({"cert": __file__}, "holds no certificate"),
        ({"key": "a.key"}, "with a file as cert"),
    ],
)
def test_bad_input_is_refused(tls, words):
    with pytest.raises(socklab.InputError, match=words):
        case(tls=tls)


def test_a_key_that_cannot_be_used_is_refused_and_not_quoted(issue, tmp_path):
    client = issue("client")
    (tmp_path / "locked").write_bytes(client.key_bytes(password=b"word"))
    for key, words in (
        (issue("other").key, "is not the key"),
        (tmp_path / "locked", "is encrypted"),
        (client.cert, "holds no private key"),
        (client.key.read_text(), "not its contents"),
    ):
        with pytest.raises(socklab.InputError, match=words) as refusal:
            case(tls={"cert": client.cert, "key": key})
        assert client.key.read_text().splitlines()[1] not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "der", "one file"])
def test_files_are_read_as_users_save_them(issue, encoding):
    client = issue("client")
    expected, key = read_pair(str(client.cert), str(client.key)), str(client.key)
    if encoding == "der":
        client.cert.write_bytes(client.certificate.public_bytes(Encoding.DER))
        client.key.write_bytes(client.key_bytes(Encoding.DER))
    elif encoding == "one file":
        client.cert.write_text(f"Bag Attributes\n{expected.key}subject=client\n{expected.cert}")
        key = None
    else:
        for file in (client.cert, client.key):
            file.write_text(file.read_text().replace("\n", " \r\n  "), encoding)
    assert read_pair(str(client.cert), key) == expected


def test_a_chain_may_begin_with_its_authority(issue):
    client, authority = issue("client"), issue("middle", authority=True)
    own, other = client.cert.read_text(), authority.cert.read_text()
    client.cert.write_text(other + own + client.key.read_text())
    assert read_pair(str(client.cert), None).cert == own + other


def test_a_path_is_relative_to_the_scenario(issue, tmp_path):
    client = issue("client")
    (tmp_path / "a.toml").write_text('tls.key = "client.key"\n[sweep]\ntls.cert = ["client.pem"]\n')
    (only,) = load_scenario(tmp_path / "a.toml").cases()
    assert (only.tls.cert, only.tls.key) == (str(client.cert), str(client.key))


def test_no_key_is_stored_even_if_the_server_prints_it(issue, tmp_path):
    client, seen = issue("client"), tmp_path / "seen"
    command = f"cat {{tls_key}} | tee {seen}; echo {{tls_key}} >{seen}.path; {tls_nginx()}"
    tls, server = {"cert": client.cert, "key": client.key}, {"protocol": "http", "command": command}
    run = socklab.run(tls=tls, server=server, allow="commands", out=tmp_path / "out", **QUICK)
    assert list(run.trials["received"]) == [20]
    stored = str([run.trials.to_dict(), run.roles.to_dict()]).encode()
    stored += b"".join(file.read_bytes() for file in run.folder.rglob("*") if file.is_file())
    assert b"(hidden)" in stored
    assert all(key.read_bytes().splitlines()[2] not in stored for key in (seen, client.key))
    assert not Path(seen.with_suffix(".path").read_text().strip()).exists()


def test_a_key_that_was_cut_is_hidden_too(issue):
    text = issue("client").key.read_text()
    assert all(text.splitlines()[2] not in without_keys(part) for part in (text[40:], text[:-30]))


def test_the_key_of_a_server_has_no_name_in_any_folder(trial, tmp_path):
    """So a kill of the agent, of its supervisor or of the whole host leaves nothing behind."""
    command = f"stat -L -c '%h %a' {{tls_key}} >{tmp_path}/links; {tls_nginx()}"
    trial(count=1, tls=True, server={"protocol": "http", "command": command})
    assert (tmp_path / "links").read_text().split() == ["0", "400"]


def test_the_dynamic_agent_is_sent_over_ssh_only_for_tls(lab, tmp_path):
    for name in "ab":
        lab.configure(name, launcher="standalone")
    hosts = {"hosts": lab.inventory, "sender": "a", "receiver": "b", "out": tmp_path}
    for tls, agents in ((False, 1), (True, 2)):
        (row,) = StoredRun.open(socklab.run(tls=tls, **hosts, **QUICK).folder).rows
        assert (row["received"], row["sender_launcher"]) == (20, "standalone"), row["reason"]
        assert row.get("tls_version") == ("1.3" if tls else None)
        assert len([file for file in lab.b.home.rglob("*") if file.is_file()]) == agents


def test_the_manuals_example_says_what_a_request_and_a_connection_cost(tmp_path):
    example = (Path(__file__).parents[2] / "docs/tls.md").read_text().split("```")[1].removeprefix("toml\n")
    assert len(example.splitlines()) <= 15
    (tmp_path / "a.toml").write_text(example.replace("exec nginx", f"exec {tool('nginx', 'nginx-light')}"))
    run = socklab.run(tmp_path / "a.toml", allow="commands", out=tmp_path, **QUICK)
    assert list(run.trials["received"]) == [20] * 4
    assert sorted(run.trials["tls_version"].dropna()) == ["1.3"] * 2
    answer = " ".join(str(run).split())
    assert "With TLS, the server's CPU time is" in answer
    assert "for each request" in answer and "for each connection" in answer


@pytest.mark.parametrize(("other", "named"), [({}, True), ({"send_buffer": "64KiB"}, False)])
def test_the_answer_lays_no_other_difference_to_tls(tmp_path, other, named):
    cases = [{"label": "plain"}, {"label": "secured", "tls.version": "1.2", **other}]
    run = socklab.run(workload="rpc", case=cases, out=tmp_path, **QUICK)
    assert ("With TLS" in str(run)) == named
