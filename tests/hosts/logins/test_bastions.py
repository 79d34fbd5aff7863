"""A bastion gets one login for all the hosts behind it, and is not tried again once it has refused."""

import contextlib
import re
import time

import pytest

from lab import wait_until
from lab.logins import (
    BEHIND,
    ONE_LOGIN,
    PASSWORD_ONLY,
    ROUTES,
    answer_with,
    behind_a_gate,
    failure_of,
    plain_ssh,
    prepend,
)
from lab.openssh import PASSWORD, take_attempts
from socklab.errors import HostError
from socklab.hosts import Host, open_hosts
from socklab.runner.recovery import reconnect
from socklab.scenario.inventory import load_inventory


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


@pytest.mark.parametrize("client", ["paramiko", "system"])
def test_a_host_that_is_down_does_not_count_against_its_bastion(site, client):
    gate, _ = behind_a_gate(site, {})
    site.configure("down", ssh="lab-inner:2299", client=client)
    with pytest.raises(HostError) as caught, open_hosts(["down", "a"], site.inventory):
        pass
    assert re.fullmatch(r"host down: its jump host cannot reach \S+ port 2299, .*", str(caught.value))
    assert take_attempts(gate) == ONE_LOGIN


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
