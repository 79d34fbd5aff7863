"""socklab makes the login attempts that ssh would, and no more."""

import queue
import signal
import subprocess

import pytest

from lab import wait_until
from lab.logins import ONE_LOGIN, PASSWORD_ONLY, add, answer_with, failure_of, plain_ssh, prepend
from lab.openssh import PASSWORD, take_attempts
from lab.sshd import make_key
from socklab.errors import HostError
from socklab.hosts import open_hosts
from socklab.hosts.access.ssh import attempts
from socklab.hosts.agent.channel import next_frame
from socklab.runner.recovery import reconnect


def test_a_server_that_enforces_a_penalty_is_tried_once(site):
    a = add(site, "a", {"AuthorizedKeysFile": "none"})
    wait_until(lambda: plain_ssh(site, "lab-a") and "drop connection" in a.log.read_text(), 120)
    take_attempts(a)
    assert "as it does for a while after failed logins" in failure_of(site, ["a"])
    assert a.log.read_text().count("drop connection") == 1


def test_a_dialog_that_ssh_would_not_open_sends_no_password(site, monkeypatch):
    a = add(site, "a", PASSWORD_ONLY)
    questions = answer_with(site, monkeypatch, f"echo {PASSWORD}")
    for name in ("SSH_ASKPASS_REQUIRE", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert "the login was refused" in failure_of(site, ["a"])
    assert not questions.exists() and "failed password" not in take_attempts(a)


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
