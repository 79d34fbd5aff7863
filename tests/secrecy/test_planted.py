"""Planted secrets reach the server and the commands, and are found nowhere else."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import socklab
from lab import SOCKLAB, servers, wait_until
from lab.leaks import found_in, text_of_files, watching
from socklab.cli import cli
from socklab.hosts import Agent
from socklab.hosts.undo import RECORDS_IN
from socklab.runner.host_changes import RoleHost
from socklab.runner.user_commands import UserCommands
from socklab.secrecy.hiding import Hider

QUICK = {"count": 5, "warmup": 0, "repetitions": 1, "stall_timeout": "60s"}

# It prints its configuration, and quotes a request in its refusal: whole, cut short and encoded.
TALKATIVE = """
import base64, os, socket, sys
print(dict(os.environ), flush=True)
connection = socket.create_server((sys.argv[1], int(sys.argv[2]))).accept()[0]
while request := connection.recv(65536):
    print(request, request[:60], base64.b64encode(request), request.hex(), flush=True)
    words = b" ".join(request.split()[1:])
    connection.sendall(b"HTTP/1.1 401 " + words + b"\\r\\nContent-Length: 0\\r\\n\\r\\n")
    open(sys.argv[3], "ab").write(request + os.environ["API_TOKEN"].encode())
"""


def test_a_run_over_ssh_with_pytest_and_the_nightly_job(ssh_lab, tmp_path, monkeypatch):
    named, header, variable, option, override = values = [f"Z{secrets.token_hex(12)}" for _ in range(5)]
    monkeypatch.setenv("PLANTED", named)
    work, proof = tmp_path / "work", ssh_lab.b.home / "proof"
    work.mkdir()
    (ssh_lab.b.home / "server.py").write_text(TALKATIVE)
    look = f"cat /proc/[0-9]*/cmdline {RECORDS_IN}/socklab-undo.*/* >>{ssh_lab.b.home}/seen 2>&-"
    python = shutil.which("python3", path=os.defpath) or sys.executable
    (tmp_path / "s.toml").write_text(f"""
        count = 2\nwarmup = 0\nrepetitions = 1\nstall_timeout = "60s"
        env.API_TOKEN = "{variable}"
        [receiver]
        setup = "{look}; echo --password {option} | tee -a {proof}; env"
        teardown = "{look}; echo {{secret:PLANTED}} $DB_SECRET | tee -a {proof}"
        [server]
        protocol = "http"
        request = "GET /?x={{secret:PLANTED}}"
        headers.Authorization = "Bearer {header}"
        command = "KEY={{secret:PLANTED}} {python} {ssh_lab.b.home}/server.py {{address}} {{port}} {proof}"
    """)
    (tmp_path / "test_it.py").write_text(f"""
def test_it(socklab_run):
    settings = {{"env.DB_SECRET": "{override}"}}
    print(settings)
    try:
        socklab_run("s.toml", **settings)
    finally:
        assert settings == {{}}
""")
    (tmp_path / "nightly.toml").write_text(f"""
        hosts = "{ssh_lab.inventory}"\nsender = "a"\nreceiver = "b"\nallow = ["commands"]
        out = "{work}/history"\nreports = "{work}/site"\nscenarios = ["s.toml"]
        set.env.DB_SECRET = "{override}"
    """)
    texts = {}

    def socklab_command(*words):
        done = CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)
        texts[f"output {len(texts)} of {words[0]}"] = done.output
        return done

    run = ["run", tmp_path / "s.toml", "--hosts", ssh_lab.inventory, "--sender", "a", "--receiver", "b"]
    run += ["--out", work / "results", "--set", f"env.DB_SECRET={override}"]
    with watching() as seen:
        assert "read the secret PLANTED" in socklab_command(*run).output
        socklab_command(*run, "--dry-run", "--json")
        assert "{secret}" in socklab_command(*run, "-v", "--allow", "commands", "--json").output
        socklab_command("nightly", tmp_path / "nightly.toml", "-v")
        options = f"--socklab-hosts={ssh_lab.inventory} --socklab-sender=a --socklab-receiver=b -l -rA"
        options += f" --socklab-allow=commands --socklab-out={work}/tested --junitxml={work}/junit.xml"
        words = [sys.executable, "-m", "pytest", "test_it.py", "-ojunit_logging=all", *options.split()]
        tested = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "1 failed" in tested.stdout
    (first,), (second,) = (work / "results").iterdir(), (work / "tested").iterdir()
    for form in ("table", "csv", "json", "markdown"):
        socklab_command("show", first, "--format", form)
    socklab_command("show", first, "--all")
    socklab_command("compare", first, second)
    assert socklab_command("report", first, "-o", work / "report.html").exit_code == 0

    assert [proof.read_text().count(value) >= 3 for value in values] == [True] * 5
    lines = repr((ssh_lab.b.home / "seen").read_bytes())
    assert "SOCKLAB_SCRIPT" in lines and "# teardown" in lines and (work / "site" / "index.html").exists()
    texts |= {"pytest": tested.stdout + tested.stderr, "processes": str(seen), "seen by commands": lines}
    assert found_in(texts | text_of_files(work), values) == []


def test_a_host_runs_a_teardown_with_its_secrets_when_the_controller_dies(tmp_path, monkeypatch):
    value = 'it\'s a "long" $value\nof two lines'
    monkeypatch.setenv("PLANTED", value)
    (tmp_path / "s.toml").write_text(f"""
        duration = "60s"\nworkload = "paced"\nrate = "10/s"
        [receiver]
        env.A = "{{secret:PLANTED}}"
        setup = "touch {tmp_path}/began"
        teardown = 'printf %s {{secret:PLANTED}} "$A" >{tmp_path}/draft; mv {tmp_path}/draft {tmp_path}/ended'
    """)
    words = [*SOCKLAB, "run", tmp_path / "s.toml", "--allow", "commands", "--out", tmp_path / "out"]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as controller:
        try:
            wait_until((tmp_path / "began").exists)
        finally:
            controller.kill()
    wait_until((tmp_path / "ended").exists)
    assert (tmp_path / "ended").read_text() == 2 * value


def test_a_teardown_whose_secrets_are_lost_says_so(local_with):
    host = local_with()
    case = socklab.Scenario(sender={"teardown": "stop --token Zq7xK2mW9vLp"}).cases()[0]
    commands = UserCommands(case, [RoleHost("sender", host, "lo", "127.0.0.1")], {})
    host.undoing.concealed = {}  # as for the script of a later run
    commands.set_up()
    with pytest.raises(socklab.HostError, match=r"stop --token {secret:1}.*status.*run it by hand"):
        host.undoing.finish()


def test_resuming_asks_for_the_scenario_again(tmp_path):
    keys = QUICK | {"env": {"TOKEN": "Zq7xK2mW9vLp"}, "sender": {"setup": f"echo $TOKEN >>{tmp_path}/got"}}
    options = {"allow": "commands", "progress": False}
    folder = socklab.run(**keys, **options, out=tmp_path / "out").folder
    manifest = json.loads((folder / "manifest.json").read_text()) | {"state": "interrupted"}
    manifest["scenario"]["repetitions"] = 2
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(socklab.InputError, match="give the scenario and each --set again"):
        socklab.run(resume=folder, **options)
    again = socklab.Scenario(**keys | {"repetitions": 2})
    assert socklab.run(again, resume=folder, **options).trials.case_id.nunique() == 1
    assert (tmp_path / "got").read_text().split() == ["Zq7xK2mW9vLp"] * 2
    assert found_in(text_of_files(folder), ["Zq7xK2mW9vLp"]) == []


def test_only_the_run_can_use_the_shipped_redis(tmp_path, monkeypatch):
    program = Path(servers.redis().split()[0])
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    ports, answers, send = [], [], Agent.send

    def intrude_before_the_traffic(agent, head, *blob):
        if (agent.role, head["type"]) == ("sender", "prepare"):
            ports.append(head["link"]["peer"]["port"])
        if (agent.role, head["type"]) == ("sender", "start"):
            with socket.create_connection(("127.0.0.1", ports[0]), 60) as stranger:
                stranger.sendall(b"GET key\r\n")
                answers.append(stranger.recv(100))
        send(agent, head, *blob)

    monkeypatch.setattr(Agent, "send", intrude_before_the_traffic)
    run = socklab.run("redis", **QUICK, flows=1, depth=1, allow="commands", out=tmp_path, progress=False)
    assert (run.trials.received[0], run.trials.errors[0]) == (5, 0)
    assert answers[0].startswith(b"-NOAUTH")


def test_an_older_run_is_shown_without_its_secrets_and_pairs_with_a_new_one(tmp_path, monkeypatch):
    values = ["Zq7xK2mW9vLpR4", "Hn3bT8cY5dFgJ6", "83920174"]
    keys = QUICK | {"sweep": {"env.TOKEN": values[:2]}, "env": {"PIN_SECRET": int(values[2])}}
    keys["sender"] = {"setup": "echo $TOKEN $PIN_SECRET; echo $TOKEN | cut -c1-9"}
    with monkeypatch.context() as patch:  # as socklab 0.2 stored it
        patch.setattr(Hider, "_marker", lambda self, value: value)
        old = socklab.run(**keys, allow="commands", out=tmp_path / "old", progress=False).folder
    before = text_of_files(old)
    assert {Path(place).name for place in found_in(before, values)} >= {"trials.parquet", "roles.parquet"}
    run = socklab.load(old)
    texts = {"tables": str([each.to_dict() for each in (run.trials, run.roles, run.threads, run.samples())])}
    texts["manifest"] = str(run.manifest)
    for words in (["show", old, "--format", "json"], ["report", old, "-o", tmp_path / "new" / "report.html"]):
        done = CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)
        assert done.exit_code == 0
        texts[words[0]] = done.output
    assert found_in(texts | text_of_files(tmp_path / "new"), values) == []
    today = {case.name: case.id for case in socklab.Scenario(**keys).cases()}
    assert len(today) == 2 and dict(zip(run.trials.case, run.trials.case_id, strict=True)) == today
    assert {case["case"]: case["case_id"] for case in run.manifest["cases"]} == today
    assert text_of_files(old) == before


def test_the_roles_of_a_trial_share_a_password_that_no_other_trial_has(tmp_path):
    roles = {
        role: {"setup": f"echo {{password}} | tee -a {tmp_path}/{role}"} for role in ("sender", "receiver")
    }
    keys = QUICK | roles | {"repetitions": 2}
    run = socklab.run(**keys, allow="commands", out=tmp_path / "out", progress=False)
    sent, received = ((tmp_path / role).read_text().split() for role in roles)
    assert sent == received and len(set(sent)) == 2
    assert found_in(text_of_files(run.folder), sent) == []
