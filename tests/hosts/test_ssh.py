"""Whatever `ssh HOST` reaches, socklab reaches; and a host key that ssh would question is refused."""

import contextlib
import os
import pty
import queue
import re
import socket
import subprocess
import sys

import pytest

from lab import tool, wait_until
from lab.openssh import PASSWORD, PASSWORD_HASH
from lab.sshd import make_key
from socklab.errors import HostError
from socklab.hosts import open_hosts
from socklab.hosts.agent.channel import next_frame


def reach(lab, name):
    """The host's name for itself, and the client that got there."""
    with open_hosts([name], lab.inventory) as hosts:
        assert hosts[name].alive()
        return hosts[name].facts["hostname"], hosts[name].facts["ssh_client"]


def prepend(lab, text):
    lab.ssh_config.write_text(f"{text}\nMatch all\n{lab.ssh_config.read_text()}")


def keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *map(str, arguments)], check=True, capture_output=True)


@pytest.fixture
def one(bare_lab):
    bare_lab.add_host("a")
    return bare_lab


def test_an_alias_from_include_and_match(lab):
    included = lab.folder / "more.conf"
    included.write_text(
        f"Match originalhost box exec false\n HostName {lab.a.management}\n"
        f"Match originalhost box exec true\n HostName {lab.b.management}\n User root\n"
    )
    prepend(lab, f"Include {lab.folder}/*.conf")
    assert reach(lab, "box") == ("b", "paramiko")


def test_a_chain_of_jump_hosts(bare_lab):
    a = bare_lab.add_host("a")
    b = bare_lab.add_host("b", sshd={"AllowUsers": f"root@{a.management}"})
    c = bare_lab.add_host("c", sshd={"AllowUsers": f"root@{b.management}"}, address=None)
    with pytest.raises(HostError, match="host c: the login was refused"):
        reach(bare_lab, "c")
    prepend(bare_lab, f"Host lab-c\n ProxyJump lab-a,root@{b.management}:22")
    with open_hosts(["c"], bare_lab.inventory) as hosts:
        assert (hosts["c"].facts["hostname"], hosts["c"].facts["ssh_client"]) == ("c", "paramiko")
        assert hosts["c"].address() == c.management


def test_a_proxy_command(lab):
    prepend(lab, f"Host lab-b\n ProxyCommand ssh -F {lab.ssh_config} -W %h:%p lab-a")
    assert reach(lab, "b") == ("b", "paramiko")
    assert f"from {lab.a.management} " in lab.b.log.read_text()


def test_a_proxy_command_that_fails_is_quoted(one):
    prepend(one, "ProxyCommand sh -c 'echo the VPN is down >&2'")
    with pytest.raises(HostError, match="the VPN is down"):
        reach(one, "a")


def test_ipv6_with_user_and_port(bare_lab):
    a = bare_lab.add_host("a", sshd={"Port": 2222})
    bare_lab.known_hosts.write_text(f"[{a.management6}]:2222 {a.public_key}\n")
    name = f"root@[{a.management6}]:2222"
    with open_hosts([name], bare_lab.inventory) as hosts:
        assert hosts[name].address() == a.management6
        assert hosts[name].facts["nic"] == "mgmt0"


def test_a_key_held_by_ssh_agent(one, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(one.folder / "agent"))
    with subprocess.Popen(
        ["ssh-agent", "-D", "-a", one.folder / "agent"], stdout=subprocess.DEVNULL
    ) as agent:
        try:
            wait_until(lambda: subprocess.run(["ssh-add", "-q", one.user_key]).returncode == 0)
            keygen("-p", "-a", 1, "-N", PASSWORD, "-f", one.user_key)
            assert reach(one, "a") == ("a", "paramiko")
            prepend(one, "IdentitiesOnly yes")
            assert reach(one, "a") == ("a", "paramiko")
            monkeypatch.delenv("SSH_AUTH_SOCK")
            prepend(one, f"IdentityAgent {one.folder}/agent")
            assert reach(one, "a") == ("a", "system")
        finally:
            agent.terminate()


def at_a_terminal(lab, answer):
    """Connects from a process that has a terminal, answers its prompt, and returns all that it showed."""
    script = (
        "import fcntl, sys, termios; from socklab.hosts import open_hosts\n"
        "fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
        "with open_hosts(['a'], sys.argv[1]) as hosts: print('reached', hosts['a'].facts)"
    )
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-c", script, lab.inventory]
    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # EIO, once the process has gone
            while piece := os.read(ours, 4096):
                shown += piece
                if re.search(rb"(password|passphrase for key .*): $", shown):
                    os.write(ours, f"{answer}\n".encode())
    os.close(ours)
    return shown.decode()


def test_a_host_gets_the_same_client_at_a_terminal_and_without_one(bare_lab):
    bare_lab.add_host("a", sshd={"PasswordAuthentication": "yes"})
    assert reach(bare_lab, "a") == ("a", "paramiko")
    assert "'ssh_client': 'paramiko'" in at_a_terminal(bare_lab, "")


@pytest.mark.parametrize("secret", ["password", "passphrase"])
def test_a_secret_is_asked_for_once_and_kept_nowhere(bare_lab, secret):
    if secret == "password":
        options = {"PasswordAuthentication": "yes", "PermitRootLogin": "yes", "PubkeyAuthentication": "no"}
        bare_lab.add_host("a", sshd=options, password=PASSWORD_HASH)
    else:
        bare_lab.add_host("a")
        keygen("-p", "-a", 1, "-N", PASSWORD, "-f", bare_lab.user_key)
    shown = at_a_terminal(bare_lab, PASSWORD)
    assert "reached" in shown, shown
    assert len(re.findall(rf"{secret}[^\n]*: \r", shown)) == 1
    assert PASSWORD not in shown
    assert not [f for f in bare_lab.folder.rglob("*") if f.is_file() and PASSWORD.encode() in f.read_bytes()]
    with pytest.raises(HostError, match="load a key into ssh-agent, or use a terminal"):
        reach(bare_lab, "a")


def test_a_jump_host_that_wants_a_password(bare_lab):
    options = {"PasswordAuthentication": "yes", "PermitRootLogin": "yes", "PubkeyAuthentication": "no"}
    gate = bare_lab.add_host("gate", sshd=options, password=PASSWORD_HASH)
    bare_lab.add_host("a")
    prepend(bare_lab, "Host lab-a\n ProxyJump lab-gate")
    assert "'hostname': 'a'" in at_a_terminal(bare_lab, PASSWORD)
    assert "Failed password" not in gate.log.read_text()


def test_hashed_wildcard_and_marker_lines(one):
    other = make_key(one.folder / "other")
    keygen("-H", "-f", one.known_hosts)
    assert one.known_hosts.read_text().startswith("|1|")
    assert reach(one, "a") == ("a", "paramiko")
    one.known_hosts.write_text(
        f"# ours\n@cert-authority *.example.org {other}\n@revoked * {other}\nrubbish\n"
        f"10.78.0.*,!10.78.0.9 {one.a.public_key} a comment\n"
    )
    assert reach(one, "a") == ("a", "paramiko")


def test_the_kind_of_host_key_on_record_is_the_one_asked_for(bare_lab):
    extra = bare_lab.folder / "ecdsa"
    keygen("-t", "ecdsa", "-N", "", "-f", extra)
    a = bare_lab.add_host("a", sshd={"hostkey": extra})
    bare_lab.known_hosts.write_text(f"{a.management} {extra.with_suffix('.pub').read_text()}")
    assert reach(bare_lab, "a") == ("a", "paramiko")


@pytest.mark.parametrize("client", ["auto", "system"])
def test_an_unknown_changed_or_revoked_host_key_is_refused(one, client):
    one.configure("a", client=client)
    good, other = one.known_hosts.read_text(), make_key(one.folder / "other")
    for text, message in [
        ("", r"is unknown; run `ssh -F \S+ lab-a` once"),
        (f"{one.a.management} {other}\n", "has changed.*ssh-keygen .*-R"),
        (f"{good}@revoked * {one.a.public_key}\n", "is revoked.*new key"),
    ]:
        one.known_hosts.write_text(text)
        with pytest.raises(HostError, match=message):
            reach(one, "a")
        assert one.known_hosts.read_text() == text
    prepend(one, "StrictHostKeyChecking no")
    one.known_hosts.write_text(f"{one.a.management} {other}\n")
    with pytest.raises(HostError, match="has changed"):
        reach(one, "a")
    assert "Accepted" not in one.a.log.read_text()


def test_a_new_key_is_accepted_where_the_user_has_said_so(one):
    one.known_hosts.write_text("")
    prepend(one, "StrictHostKeyChecking accept-new")
    assert reach(one, "a") == ("a", "system")
    assert reach(one, "a") == ("a", "paramiko")


def test_host_and_user_certificates(bare_lab):
    authority, host_key = bare_lab.folder / "ca", bare_lab.folder / "signed"
    public = make_key(authority)
    make_key(host_key)
    keygen("-s", authority, "-I", "a", "-h", "-n", "10.78.0.1", f"{host_key}.pub")
    keygen("-s", authority, "-I", "me", "-n", "root", f"{bare_lab.user_key}.pub")
    options = {"HostKey": host_key, "HostCertificate": f"{host_key}-cert.pub", "AuthorizedKeysFile": "none"}
    bare_lab.add_host("a", sshd=options | {"TrustedUserCAKeys": f"{authority}.pub"})
    bare_lab.known_hosts.write_text(f"@cert-authority 10.78.0.* {public}\n")
    # Settings for a login at the keyboard must not get into the frames.
    prepend(bare_lab, "RequestTTY force\nRemoteCommand tmux attach")
    assert reach(bare_lab, "a") == ("a", "system")
    bare_lab.configure("a", client="paramiko")
    with pytest.raises(HostError, match=r"certificate authority.*remove client"):
        reach(bare_lab, "a")


def test_a_cipher_that_paramiko_lacks(bare_lab):
    bare_lab.add_host("a", sshd={"Ciphers": "chacha20-poly1305@openssh.com"})
    assert reach(bare_lab, "a")[0] == "a"


def test_the_users_open_control_master_is_used_and_left_open(one):
    prepend(one, f"ControlPath {one.folder}/master")
    with subprocess.Popen(
        ["ssh", "-F", one.ssh_config, "-M", "lab-a", "cat"], stdin=subprocess.PIPE
    ) as master:
        wait_until((one.folder / "master").exists)
        one.user_key.unlink()
        assert reach(one, "a") == ("a", "system")
        assert master.poll() is None


@pytest.mark.parametrize("client", ["paramiko", "system"])
def test_more_agents_than_sshd_allows_on_a_connection(bare_lab, client):
    a = bare_lab.add_host("a", sshd={"MaxSessions": 3}, client=client)
    with open_hosts(["a"], bare_lab.inventory) as hosts:
        inboxes = [queue.SimpleQueue() for _ in range(7)]
        agents = [hosts["a"].start_agent("sender", inbox) for inbox in inboxes]
        for inbox, agent in zip(inboxes, agents, strict=True):
            next_frame(inbox, agent, "hello")
        assert len(a.agents("sender")) == 7
        for agent in agents:
            agent.close()
    wait_until(lambda: not a.agents())


@pytest.mark.parametrize("client", ["paramiko", "system"])
def test_keepalives_notice_a_dead_link_and_reconnecting_works(one, client):
    one.configure("a", client=client)
    prepend(one, "ServerAliveInterval 1\nServerAliveCountMax 4")
    with open_hosts(["a"], one.inventory) as hosts:
        host, inbox = hosts["a"], queue.SimpleQueue()
        agent = host.start_agent("receiver", inbox)
        next_frame(inbox, agent, "hello")
        one.a.cut("mgmt")
        with pytest.raises(HostError, match="receiver on a: the agent"):
            next_frame(inbox, agent, "nothing", timeout_s=40)
        agent.close()
        assert not host.alive()
        one.a.heal("mgmt")
        host.reconnect()
        assert host.alive()
        wait_until(lambda: not one.a.agents("receiver"))


def test_every_unreachable_host_is_named_with_its_cause(one):
    prepend(one, "Host closed silent\n HostName 127.0.0.1\nHost silent\n ConnectTimeout 1")
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(HostError) as caught:
        silent = f"silent:{mute.getsockname()[1]}"
        with open_hosts(["a", "closed", silent], one.inventory):
            pass
    closed, unanswered = str(caught.value).splitlines()
    assert closed.startswith("host closed: cannot reach 127.0.0.1 port 22: Connection refused; check that")
    assert unanswered.startswith(f"host {silent}: no SSH server answered within 1 s")


def test_a_broken_ssh_config_is_quoted(tmp_path):
    tool("ssh", "openssh-client")
    (tmp_path / "config").write_text("Frobnicate yes\n")
    (tmp_path / "hosts.toml").write_text('ssh_config = "config"\n')
    with (
        pytest.raises(HostError, match="line 1: Bad configuration option"),
        open_hosts(["x"], tmp_path / "hosts.toml"),
    ):
        pass
