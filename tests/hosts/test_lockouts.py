"""socklab makes the login attempts that ssh would, and no more. sshd is current, and has its penalties on."""

import contextlib
import os
import pty
import queue
import re
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from lab import wait_until
from lab.openssh import PASSWORD, PASSWORD_HASH, current_openssh, take_attempts
from lab.sshd import make_key
from socklab.errors import HostError
from socklab.hosts import Host, open_hosts
from socklab.hosts.access.ssh import attempts
from socklab.hosts.agent.channel import next_frame
from socklab.runner.recovery import reconnect
from socklab.scenario.inventory import load_inventory

ONE_LOGIN = {"connection": 1, "accepted": 1}
PASSWORD_ONLY = {"PasswordAuthentication": "yes", "PubkeyAuthentication": "no"}
BEHIND = ["a", "b", "c", "d"]
ROUTES = {
    "ProxyJump": "ProxyJump lab-gate",
    "plain ProxyCommand": "ProxyCommand ssh -F {config} -q -W %h:%p lab-gate",
    "other ProxyCommand": "ProxyCommand env ssh -F {config} -W %h:%p lab-gate",
}


@pytest.fixture
def site(bare_lab, monkeypatch):
    monkeypatch.setenv("PATH", f"{current_openssh()}:{os.environ['PATH']}")
    return bare_lab


def add(site, name, sshd=None, **entry):
    options = {"LogLevel": "VERBOSE", "PermitRootLogin": "yes"} | (sshd or {})
    return site.add_host(name, openssh=current_openssh(), sshd=options, password=PASSWORD_HASH, **entry)


def prepend(site, text):
    site.ssh_config.write_text(f"{text}\nMatch all\n{site.ssh_config.read_text()}")


def behind_a_gate(site, sshd, route="ProxyJump"):
    """Four hosts, which are enough for a lockout. They differ in their port, and are one sshd."""
    gate = add(site, "gate", sshd)
    inner = add(site, "inner", {"Port": "22\n" + "\n".join(f"Port {2201 + i}" for i in range(len(BEHIND)))})
    prepend(site, f"Host lab-inner\n {ROUTES[route].format(config=site.ssh_config)}")
    for number, name in enumerate(BEHIND):
        site.configure(name, ssh=f"lab-inner:{2201 + number}")
    return gate, inner


def answer_with(site, monkeypatch, script):
    """Returns the file that gets a line for each question."""
    program, questions = site.folder / "dialog", site.folder / "questions"
    program.write_text(f'#!/bin/sh\necho "$1" >>{questions}\n{script}\n')
    program.chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(program))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    return questions


def plain_ssh(site, *words):
    argv = ["ssh", "-F", site.ssh_config, *words, "true"]
    return subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True
    ).returncode


def failure_of(site, names):
    with pytest.raises(HostError) as caught, open_hosts(names, site.inventory):
        pass
    assert len(str(caught.value).splitlines()) == len(names)
    return str(caught.value)


def test_a_server_that_enforces_a_penalty_is_tried_once(site):
    a = add(site, "a", {"AuthorizedKeysFile": "none"})
    wait_until(lambda: plain_ssh(site, "lab-a") and "drop connection" in a.log.read_text(), 120)
    take_attempts(a)
    assert "as it does for a while after failed logins" in failure_of(site, ["a"])
    assert a.log.read_text().count("drop connection") == 1


@pytest.mark.parametrize("client", ["paramiko", "system"])
def test_one_password_serves_every_host_behind_a_bastion(site, monkeypatch, client):
    gate, inner = behind_a_gate(site, PASSWORD_ONLY)
    questions = answer_with(site, monkeypatch, f"echo {PASSWORD}")
    assert plain_ssh(site, "lab-inner") == 0
    assert take_attempts(gate) == take_attempts(inner) == ONE_LOGIN
    questions.unlink()
    for name in BEHIND:
        site.configure(name, client=client)
    with open_hosts(BEHIND, site.inventory) as hosts:
        hosts["a"].redial()
        assert all(host.alive() for host in hosts.values())
    assert len(questions.read_text().splitlines()) == 1
    assert take_attempts(gate) == ONE_LOGIN
    assert take_attempts(inner) == {"connection": len(BEHIND) + 1, "accepted": len(BEHIND) + 1}


@pytest.mark.parametrize("client", ["auto", "system"])
@pytest.mark.parametrize("route", ROUTES)
def test_a_bastion_gets_no_empty_password_when_nobody_can_answer(site, route, client):
    gate, _ = behind_a_gate(site, PASSWORD_ONLY, route)
    assert plain_ssh(site, "-oBatchMode=yes", "lab-gate") == 255
    by_ssh = take_attempts(gate)
    assert by_ssh["connection"] == 1 and "failed password" not in by_ssh
    for name in BEHIND:
        site.configure(name, client=client)
    assert failure_of(site, BEHIND).count("load a key into ssh-agent, or use a terminal") == len(BEHIND)
    assert take_attempts(gate) == by_ssh


@pytest.mark.parametrize("script", ["exit 1", "echo"])
def test_a_cancelled_or_empty_dialog_sends_no_password(site, monkeypatch, script):
    gate, _ = behind_a_gate(site, PASSWORD_ONLY)
    questions = answer_with(site, monkeypatch, script)
    assert "jump host lab-gate: the login asked a question that nobody answered" in failure_of(site, BEHIND)
    assert len(questions.read_text().splitlines()) == 1
    assert take_attempts(gate) == {"connection": 1}


def test_a_dialog_that_ssh_would_not_open_sends_no_password(site, monkeypatch):
    a = add(site, "a", PASSWORD_ONLY)
    questions = answer_with(site, monkeypatch, f"echo {PASSWORD}")
    for name in ("SSH_ASKPASS_REQUIRE", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert "the login was refused" in failure_of(site, ["a"])
    assert not questions.exists() and "failed password" not in take_attempts(a)


@pytest.mark.parametrize("route", ["ProxyJump", "other ProxyCommand"])
@pytest.mark.parametrize("wrong", ["key", "password"])
def test_a_bastion_that_refuses_is_tried_once(site, monkeypatch, wrong, route):
    if wrong == "password":
        answer_with(site, monkeypatch, "echo wrong")
    gate, _ = behind_a_gate(
        site, PASSWORD_ONLY if wrong == "password" else {"AuthorizedKeysFile": "none"}, route
    )
    assert plain_ssh(site, "lab-inner") == 255
    by_ssh = take_attempts(gate)
    assert by_ssh[f"failed {wrong}"] and by_ssh["connection"] == 1
    assert failure_of(site, BEHIND).count("was refused") == len(BEHIND)
    assert "does not try again" in failure_of(site, BEHIND[1:])
    assert take_attempts(gate) == by_ssh


@pytest.mark.parametrize("client", ["auto", "paramiko", "system"])
def test_a_wrong_key_is_offered_once(site, client):
    a = add(site, "a", {"PasswordAuthentication": "yes"}, client=client)
    site.configure("twin", ssh="lab-a", client=client)
    prepend(site, "LogLevel QUIET")
    make_key(site.folder / "wrong")
    site.ssh_config.write_text(site.ssh_config.read_text().replace("user_key", "wrong"))
    assert plain_ssh(site, "-oBatchMode=yes", "lab-a") == 255
    by_ssh = take_attempts(a)
    assert by_ssh == {"connection": 1, "failed key": 1}
    assert failure_of(site, ["a", "twin"]).count("the login was refused") == 2
    assert "does not try again" in failure_of(site, ["a"])
    assert take_attempts(a) == by_ssh
    (site.folder / "wrong.pub").unlink()
    site.user_key.replace(site.folder / "wrong")
    with open_hosts(["a"], site.inventory) as hosts:
        assert hosts["a"].alive()


def test_a_wrong_key_and_then_a_password_take_one_more_connection_only_once(site, monkeypatch):
    a = add(site, "a", {"PasswordAuthentication": "yes", "AuthorizedKeysFile": "none"})
    answer_with(site, monkeypatch, f"echo {PASSWORD}")
    for expected in ({"connection": 2, "failed key": 2}, {"connection": 1, "failed key": 1}):
        with open_hosts(["a"], site.inventory) as hosts:
            assert hosts["a"].facts["ssh_client_reason"] == "the server wants a password"
        assert take_attempts(a) == ONE_LOGIN | expected


@pytest.mark.parametrize("side", ["server", "client"])
def test_ssh_does_not_follow_a_refused_key_where_a_password_is_ruled_out(site, monkeypatch, side):
    passwords = "no" if side == "server" else "yes"
    a = add(site, "a", {"PasswordAuthentication": passwords, "AuthorizedKeysFile": "none"})
    prepend(site, "PasswordAuthentication no" if side == "client" else "")
    answer_with(site, monkeypatch, f"echo {PASSWORD}")
    assert "the login was refused" in failure_of(site, ["a"])
    assert take_attempts(a) == {"connection": 1, "failed key": 1}


def test_a_password_follows_a_key_where_the_server_wants_both(site, monkeypatch):
    add(site, "a", {"PasswordAuthentication": "yes", "AuthenticationMethods": "publickey,password"})
    answer_with(site, monkeypatch, f"echo {PASSWORD}")
    with open_hosts(["a"], site.inventory) as hosts:
        assert hosts["a"].facts["ssh_client"] == "system"


def test_a_refusal_is_forgotten_in_time(site, monkeypatch):
    a = add(site, "a", {"AuthorizedKeysFile": "none"})
    failure_of(site, ["a"])
    monkeypatch.setattr(attempts, "REMEMBERED_S", 0)
    failure_of(site, ["a"])
    assert take_attempts(a)["connection"] == 2


def test_reconnecting_stops_at_a_refusal(site):
    a, errors = add(site, "a"), []
    with open_hosts(["a"], site.inventory) as hosts:
        site.user_key.with_suffix(".pub").write_text("")
        a.drop_connections()
        wait_until(lambda: not hosts["a"].connected())
        with pytest.raises(HostError, match="host a: the login was refused"):
            reconnect(hosts.values(), 300, lambda _, error: errors.append(error))
    assert len(errors) == take_attempts(a)["failed key"] == 1


@pytest.mark.parametrize("client", ["paramiko", "system"])
def test_a_host_that_is_down_does_not_count_against_its_bastion(site, client):
    gate, _ = behind_a_gate(site, {})
    site.configure("down", ssh="lab-inner:2299", client=client)
    with pytest.raises(HostError) as caught, open_hosts(["down", "a"], site.inventory):
        pass
    assert re.fullmatch(r"host down: its jump host cannot reach \S+ port 2299, .*", str(caught.value))
    assert take_attempts(gate) == ONE_LOGIN


def test_a_server_that_hangs_up_after_one_wrong_key_has_refused_the_login(site):
    a = add(site, "a", {"MaxAuthTries": 1, "AuthorizedKeysFile": "none"})
    assert "the login was refused" in failure_of(site, ["a"])
    assert "does not try again" in failure_of(site, ["a"])
    assert take_attempts(a) == {"connection": 1, "failed key": 1}


@pytest.mark.parametrize(
    "sshd", [PASSWORD_ONLY, {"PasswordAuthentication": "yes", "AuthenticationMethods": "publickey,password"}]
)
def test_a_server_that_wants_a_password_is_offered_no_more_keys(site, sshd):
    a = add(site, "a", sshd | {"MaxAuthTries": 2})
    for name in "xyz":
        make_key(site.folder / name)
    prepend(site, "".join(f"IdentityFile {site.folder / name}\n" for name in ("user_key", *"xyz")))
    assert "load a key into ssh-agent, or use a terminal" in failure_of(site, ["a"])
    wait_until(lambda: not a.sshd_children())
    assert "maximum authentication attempts" not in a.log.read_text()


@pytest.fixture
def ssh_agent(site, monkeypatch):
    address = site.folder / "agent"
    with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()  # It prints its address once it listens.
            monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
            yield agent
        finally:
            agent.kill()


def add_key_for_one_host(site, host):
    subprocess.run(
        ["ssh-add", "-q", "-H", site.known_hosts, "-h", host.management, site.user_key], check=True
    )


def test_a_key_that_the_agent_keeps_from_paramiko_is_left_to_ssh(site, ssh_agent):
    a = add(site, "a")
    add_key_for_one_host(site, a)
    with open_hosts(["a"], site.inventory) as hosts:
        assert "ssh-agent does not let paramiko" in hosts["a"].facts["ssh_client_reason"]
    assert take_attempts(a) == {"connection": 2, "accepted": 1}


def test_ssh_does_not_take_over_from_paramiko_after_a_refused_key(site, ssh_agent):
    a = add(site, "a")
    make_key(site.folder / "wrong")
    prepend(site, f"IdentityFile {site.folder}/wrong")
    subprocess.run(["ssh-add", "-q", site.folder / "wrong"], check=True)
    add_key_for_one_host(site, a)
    assert 'set client = "system"' in failure_of(site, ["a"])
    assert take_attempts(a) == {"connection": 1, "failed key": 1}


def test_an_agent_that_does_not_answer_is_named(site, ssh_agent):
    a = add(site, "a")
    prepend(site, "ConnectTimeout 1")
    ssh_agent.send_signal(signal.SIGSTOP)
    assert "ssh-agent gave no answer within 4 s" in failure_of(site, ["a"])
    assert not take_attempts(a)


def through_a_relay(site, sshd, flags=""):
    """The bastion runs a program that relays to the host, as it does for `ssh gate nc %h %p`."""
    gate, _ = behind_a_gate(site, sshd)
    relay = gate.bin / "relay"
    relay.write_text(
        '#!/bin/bash\nexec 2>/dev/null\nexec 3<>"/dev/tcp/$1/$2" || exit 1\ncat <&3 &\ncat >&3\nkill $!\n'
    )
    relay.chmod(0o755)
    prepend(site, f"Host lab-inner\n ProxyCommand ssh {flags} -F {site.ssh_config} lab-gate 'relay %h %p'")
    return gate


@pytest.mark.parametrize("client", ["paramiko", "system"])
def test_a_quiet_proxy_command_is_not_repeated_at_a_bastion_that_refuses(site, client):
    gate, errors = through_a_relay(site, {}, "-q"), []
    site.configure("a", client=client)
    with open_hosts(["a"], site.inventory) as hosts:
        site.user_key.with_suffix(".pub").write_text("")
        gate.drop_connections()
        wait_until(lambda: not hosts["a"].connected())
        with pytest.raises(HostError, match=r"^host a: .* may have been refused; remove -q"):
            reconnect(hosts.values(), 30, lambda _, error: errors.append(error))
    assert "does not try again" in failure_of(site, ["b"])
    assert len(errors) == take_attempts(gate)["failed key"] == 1


@pytest.mark.parametrize("client", ["paramiko", "system"])
@pytest.mark.parametrize("secret", ["key", "password"])
def test_a_host_that_is_down_does_not_count_against_a_proxy_command(site, monkeypatch, secret, client):
    through_a_relay(site, PASSWORD_ONLY if secret == "password" else {}, "-q")
    answer_with(site, monkeypatch, f"echo {PASSWORD}")
    site.configure("down", ssh="lab-inner:2299", client=client)
    site.configure("a", client=client)
    began = time.monotonic()
    down, a = (Host(name, load_inventory(site.inventory)) for name in ("down", "a"))
    with contextlib.closing(down), contextlib.closing(a):
        with pytest.raises(HostError, match=r"the ProxyCommand failed; check that `[^`]*` works$"):
            down.connect(began)
        a.connect(began)


@pytest.mark.parametrize(("dialog", "added"), [("exit 0", True), ("exit 1", False)])
def test_a_confirmation_is_not_taken_for_an_empty_password(site, monkeypatch, ssh_agent, dialog, added):
    a = add(site, "a", client="system")
    prepend(site, "AddKeysToAgent ask")
    questions = answer_with(site, monkeypatch, dialog)
    with open_hosts(["a"], site.inventory):
        pass
    assert questions.read_text().startswith("Add key") and take_attempts(a) == ONE_LOGIN
    assert (subprocess.run(["ssh-add", "-l"], capture_output=True).returncode == 0) == added


def greeted(host, count):
    inboxes = [queue.SimpleQueue() for _ in range(count)]
    agents = [host.start_agent("sender", inbox) for inbox in inboxes]
    return [next_frame(inbox, agent, "hello") for inbox, agent in zip(inboxes, agents, strict=True)]


def test_past_max_sessions_a_password_is_asked_for_again(site, monkeypatch):
    a = add(site, "a", PASSWORD_ONLY | {"MaxSessions": 3})
    questions = answer_with(site, monkeypatch, f"echo {PASSWORD}")
    with open_hosts(["a"], site.inventory) as hosts:
        assert len(greeted(hosts["a"], 5)) == 5
        assert hosts["a"].alive()
    assert len(questions.read_text().splitlines()) == 2
    assert take_attempts(a) == {"connection": 3, "accepted": 2}  # paramiko's ends before any attempt


def test_past_max_sessions_of_the_users_master_one_login_fails_and_says_why(site, monkeypatch):
    a = add(site, "a", PASSWORD_ONLY | {"MaxSessions": 3})
    prepend(site, f"ControlPath {site.folder}/%C")
    answer_with(site, monkeypatch, f"echo {PASSWORD}")
    with subprocess.Popen(["ssh", "-F", site.ssh_config, "-MN", "lab-a"], start_new_session=True) as master:
        try:
            monkeypatch.delenv("SSH_ASKPASS")
            check = ["ssh", "-F", site.ssh_config, "-O", "check", "lab-a"]
            wait_until(lambda: subprocess.run(check, capture_output=True).returncode == 0)
            with open_hosts(["a"], site.inventory) as hosts:
                greeted(hosts["a"], 3)
                for _ in range(2):
                    with pytest.raises(HostError, match="raise MaxSessions"):
                        greeted(hosts["a"], 1)
        finally:
            master.terminate()
    counts = take_attempts(a)
    assert (counts["connection"], counts["accepted"]) == (2, 1) and "failed password" not in counts


@contextlib.contextmanager
def at_a_prompt(site, names):
    """A controller at a terminal, which has just been asked for a password. It outlives a Ctrl-C."""
    script = (
        "import fcntl, sys, termios, time; from socklab.hosts import open_hosts\n"
        "fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "try:\n"
        "    with open_hosts(sys.argv[2:], sys.argv[1]) as hosts:\n"
        "        try:\n"
        "            print('connected')\n"
        "            while True: time.sleep(0.05)\n"
        "        except KeyboardInterrupt: print('alive:', [host.alive() for host in hosts.values()])\n"
        "except KeyboardInterrupt: print('interrupted')\n"
        "except Exception as error: print(error)\n"
        "input('over')"
    )
    ours, theirs = pty.openpty()

    def until(text):
        shown = b""
        while text.encode() not in shown:
            shown += os.read(ours, 1)
        return shown.decode()

    argv = [sys.executable, "-c", script, site.inventory, *names]
    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True) as child:
        try:
            until("password: ")
            yield child, ours, until
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


def echoes(terminal):
    return bool(termios.tcgetattr(terminal)[3] & termios.ECHO)


@pytest.mark.parametrize(
    ("key", "outcome"),
    [(b"\x03", "interrupted"), (b"\x04", "nobody"), (b"\n", "nobody"), (b"open\x1a", "nobody")],
)
def test_breaking_off_a_prompt_sends_nothing_and_restores_the_terminal(site, key, outcome):
    gate, _ = behind_a_gate(site, PASSWORD_ONLY)
    with at_a_prompt(site, BEHIND) as (_, terminal, until):
        assert not echoes(terminal)
        os.write(terminal, key)
        shown = until("over")
        assert outcome in shown and "password: " not in shown
        wait_until(lambda: echoes(terminal))
        counts = take_attempts(gate)
    assert counts["connection"] == 1 and "failed password" not in counts


def test_prompts_take_turns_and_ctrl_c_leaves_the_connections_up(site):
    hosts = [add(site, name, PASSWORD_ONLY) for name in "ab"]
    with at_a_prompt(site, "ab") as (_, terminal, until):
        os.write(terminal, f"{PASSWORD}\n".encode())
        shown = until("password: ")
        os.write(terminal, f"{PASSWORD}\n".encode())
        shown += until("connected")
        os.write(terminal, b"\x03")
        assert "alive: [True, True]" in until("over")
    assert PASSWORD not in shown
    assert [take_attempts(host) for host in hosts] == 2 * [ONE_LOGIN | {"connection": 2}]


def test_no_ssh_or_folder_outlives_a_killed_controller(site, monkeypatch):
    gate, _ = behind_a_gate(site, PASSWORD_ONLY)
    site.configure("a", client="system")
    monkeypatch.setenv("TMPDIR", str(scratch := Path(site.folder, "tmp")))
    scratch.mkdir()
    with at_a_prompt(site, ["a"]) as (child, terminal, until):
        os.write(terminal, f"{PASSWORD}\n".encode())
        until("connected")
        assert len(list(scratch.iterdir())) == 2
        child.send_signal(signal.SIGKILL)
    assert take_attempts(gate) == ONE_LOGIN
    wait_until(lambda: not list(scratch.iterdir()))
