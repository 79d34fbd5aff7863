"""Planted secrets reach TLS, clients, builds, containers and patterns, and are found nowhere else."""

import base64
import os
import secrets
import shlex
import subprocess
import sys

import pytest

import socklab
from lab.certificates import Issued, tls_nginx
from lab.leaks import found_in, text_of_files, watching
from socklab.secrecy import Secrets, take_out

QUICK = 'repetitions = 1\nstall_timeout = "60s"\n'
RATE = "metrics.rate = { better = 'higher', regex = 'rate (\\S+)' }"


def planted(count):
    return [f"Z{secrets.token_hex(12)}" for _ in range(count)]


def every_view(command, out):
    """The text of all that socklab has printed, stored, and can make of the runs."""
    runs = sorted(out.iterdir())
    for run in runs:
        command("show", run, "--all")
        command("show", run, "--format", "json")
        command("compare", run)
        assert command("report", run, "-o", out / f"{run.name}.html").exit_code == 0
    return command.outputs | text_of_files(out)


@pytest.fixture
def key(tmp_path):
    """A key in the file `own.key`, and the line of it that has the private part."""
    issued = Issued(tmp_path, "own")
    return issued.key, issued.key.read_text().splitlines()[2]


def test_a_build_a_server_and_a_client_that_print_all_they_know(command, repo, key, tmp_path, monkeypatch):
    named, typed, inherited = values = planted(3)
    monkeypatch.setenv("PLANTED", named)
    monkeypatch.setenv("DEPLOY_TOKEN", inherited)
    proof, out = tmp_path / "proof", tmp_path / "out"
    talk = f"echo {{secret:PLANTED}} --password {typed}; env; sed 's/^/[12:00] /' {key[0]}"
    talk = f"({talk}) | tee -a {proof}"
    repo.commit("good", {"works": "true"})
    repo.commit("bad", {"works": "false"})
    (tmp_path / "s.toml").write_text(f"""{QUICK}tls = true
        sweep.build.revision = ["HEAD~1", "HEAD"]
        build = {{ repo = "repo", command = "{talk}; . ./works" }}
        receiver = {{ setup = "{talk}; ls {{checkout}}", teardown = "{talk}" }}
        server.command = '''{talk}; {tls_nginx()}'''
        [client]
        command = "{talk}; cat {{tls_key}} | tee {proof}.key; echo rate $DEPLOY_TOKEN"
        {RATE}
    """)
    with watching() as seen:
        assert command("run", "s.toml", "--out", out).exit_code == 2
        command("bisect", "s.toml", "HEAD~1", "HEAD", "--dry-run")
        done = command("run", "s.toml", "--out", out, "--allow", "commands", "-v")
    assert "gave no value for client_rate" in done.output and "failed with status 1" in done.output
    values += [key[1], proof.with_suffix(".key").read_text().splitlines()[2]]
    assert all(proof.read_text().count(value) >= 6 for value in values[:4])
    records = {
        str(file): file.read_text()
        for file in tmp_path.joinpath(os.environ["SOCKLAB_BUILD_CACHE"]).glob("*/record.json")
    }
    assert any("(hidden)" in text for text in records.values())
    assert found_in(every_view(command, out) | records | {"processes": str(seen)}, values) == []


def test_a_key_that_is_typed_in_arrives_and_is_not_stored(command, key, tmp_path):
    text = key[0].read_text()
    (tmp_path / "s.toml").write_text(f"""{QUICK}count = 2\nwarmup = 0\ntls = true
        sender.env.IDENTITY = '''{text}'''
        sender.setup = 'printf %s "$IDENTITY" | tee {tmp_path}/from-env | tail -n +3'
        receiver.setup = '''cat >{tmp_path}/from-command <<END\n{text}END'''
    """)
    with watching() as seen:
        command("run", "s.toml", "--dry-run")
        assert command("run", "s.toml", "--out", "out", "--allow", "commands").exit_code == 0
    assert {file.read_text() for file in tmp_path.glob("from-*")} == {text}
    assert found_in(every_view(command, tmp_path / "out") | {"processes": str(seen)}, [key[1]]) == []


def test_a_key_in_json_is_a_secret_and_a_search_for_keys_is_none(key):
    body = '{"pem": "' + key[0].read_text().replace("\n", "\\n") + '"}'
    hidden, found = take_out({"body": body})
    assert key[1] not in hidden["body"] and found.restore(hidden["body"]) == body
    assert key[1] not in Secrets().scrub_output(body)
    search = {"setup": "grep -c -e -----BEGIN PRIVATE KEY----- file"}
    assert take_out(search)[0] == search


def test_a_secret_in_the_place_of_a_path_or_an_address_is_not_quoted(key):
    text, (token,) = key[0].read_text(), planted(1)
    encoded = base64.b64encode(text.encode()).decode()
    for settings, secret, remedy in (
        ({"tls.key": "".join(text.splitlines()[1:-1])}, key[1], "not its contents"),
        ({"tls.key": encoded}, encoded[120:160], "not its contents"),
        ({"build.repo": f"https://me:{token}@git.example/a.git"}, token, "no URL"),
        ({"server.address": f"me:{token}@shop.example:443"}, token, "no user or password"),
    ):
        with pytest.raises(socklab.InputError, match=remedy) as problem:
            socklab.run(**settings)
        assert found_in({"message": str(problem.value)}, [secret]) == []


@pytest.mark.parametrize(
    "entry",
    [
        'exec = "env --token=@"',
        'exec = "API_TOKEN=@ ./no-such-program"',
        """exec = ["sh", "-c", 'echo "usage: $0"; exit 1', "--token=@"]""",
        'exec = ["env", "--token=@\\u0007"]',
        'exec = { token = "@" }',
        'ssh = "local"\nprefix = "env --token=@"',
    ],
)
def test_the_error_of_an_exec_or_a_prefix_does_not_quote_its_token(command, tmp_path, entry):
    (token,) = planted(1)
    (tmp_path / "h.toml").write_text(f"[hosts.a]\n{entry.replace('@', token)}\n")
    hosts = ("--hosts", "h.toml", "--sender", "a", "--receiver", "a")
    assert "error: " in command("run", "--set", "workload=pingpong", *hosts, "-v").output
    assert found_in(command.outputs, [token]) == []


def test_an_exec_cannot_name_a_secret(tmp_path):
    (tmp_path / "h.toml").write_text('[hosts.a]\nexec = "env --token={secret:PLANTED}"\n')
    with pytest.raises(socklab.InputError, match="every user can read a command line"):
        socklab.run(workload="pingpong", hosts=tmp_path / "h.toml")


def test_a_pattern_between_containers_and_a_host_that_is_down(containers, command, monkeypatch):
    named, variable, in_exec = values = planted(3)
    monkeypatch.setenv("PLANTED", named)
    lab = containers.lab
    for name in "ab":
        containers.start(name)
    lab.configure("down", ssh=None, exec=["env", f"--token={in_exec}"])
    lab.configure("a", exec=[f"REGISTRY_TOKEN={in_exec}", *containers.exec("a")])
    words = ["--hosts", lab.inventory, "--out", lab.out, "--allow", "commands", "-v"]
    settings = [
        "workload=pingpong",
        "pattern=pairs",
        "count=5",
        "warmup=0",
        "repetitions=1",
        "stall_timeout=60s",
    ]
    settings += [
        f"env.API_TOKEN={variable}",
        "setup=echo {secret:PLANTED} $API_TOKEN >/tmp/got; cat /tmp/got",
    ]
    with watching() as seen:
        done = command("run", *words, *(word for each in settings for word in ("--set", each)))
    assert done.exit_code == 1 and "unrecognized option" in done.output
    assert [(containers.root(name) / "tmp/got").read_text().split() for name in "ab"] == [values[:2]] * 2
    (run,) = lab.out.iterdir()
    assert sorted(socklab.load(run).edges["received"].dropna())[-2:] == [5, 5]
    assert found_in(every_view(command, lab.out), values) == []
    assert found_in({"processes": str(seen)}, values[:2]) == []  # the user has put the third there


def test_pytest_hides_the_secrets_of_a_client_and_a_short_one_only_from_its_own_test(repo, tmp_path):
    named, typed, inherited = values = planted(3)
    repo.commit("first")
    talk = f"echo {{secret:PLANTED}} --token {typed} $DEPLOY_TOKEN {{checkout}}"
    (tmp_path / "test_it.py").write_text(f"""
def test_client(socklab_run):
    client = {{"command": "{talk}; exit 3", "metrics": {{"rate": {{"better": "higher"}}}}}}
    print(client, '"PIN_SECRET": "x"')
    build = {{"repo": "repo", "command": "{talk}"}}
    socklab_run(client=client, build=build, env={{"PIN_SECRET": "x"}}, repetitions=1, stall_timeout="60s")

def test_later():
    assert "x" == "y", "{typed}"
""")
    options = "-l -rA --socklab-allow=commands --socklab-out=out/runs"
    options += " --socklab-summary=out/s.md --junitxml=out/j.xml"
    (tmp_path / "out").mkdir()
    tested = subprocess.run(
        [sys.executable, "-m", "pytest", "test_it.py", "-ojunit_logging=all", *shlex.split(options)],
        cwd=tmp_path,
        env=os.environ | {"PLANTED": named, "DEPLOY_TOKEN": inherited},
        capture_output=True,
        text=True,
    )
    assert "2 failed" in tested.stdout and "exited with status 3" in tested.stdout
    assert 'assert "x" == "y", "{secret}"' in tested.stdout and '"PIN_SECRET": "x"' not in tested.stdout
    assert found_in({"pytest": tested.stdout + tested.stderr} | text_of_files(tmp_path / "out"), values) == []
