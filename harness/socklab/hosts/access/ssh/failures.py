"""Says why a login failed, and whether the host or a proxy command has refused it."""

from __future__ import annotations

import re

from socklab.errors import HostError
from socklab.hosts.access.shell import LoginRefused
from socklab.hosts.access.ssh.askpass import NOBODY, TERMINAL
from socklab.hosts.access.ssh.config import PROXY_STATUS, SshConfig
from socklab.hosts.access.ssh.prompts import Prompts

UNATTENDED = "load a key into ssh-agent, or use a terminal"

_REFUSAL = r"Permission denied( \(|,)|authentication failures"
_NO_GREETING = r"Connection closed by UNKNOWN|kex_exchange_identification|banner exchange"


class ProxyFailed(HostError):
    """A ProxyCommand may have failed to log in, and would then fail for every host that uses it."""


class ProxyRefused(ProxyFailed, LoginRefused):
    """A ProxyCommand could not log in."""


def not_forwarded(config: SshConfig) -> HostError:
    return HostError(
        f"its jump host cannot reach {config.host} port {config.port}, or does not allow forwarding; "
        f"check that `{config.command}` works"
    )


def explain(said: str, config: SshConfig, prompts: Prompts) -> HostError:
    """From the end of what the system's ssh has printed."""
    ended = re.search(rf"{PROXY_STATUS}(\d+) ?", said)
    by_proxy, said = (said[: ended.start()].strip(), said.replace(ended[0], "")) if ended else (said, said)
    command, end = config.command, _quoted(said)
    if config.proxy_command and re.search(_NO_GREETING, said):
        return explain_proxy(by_proxy, int(ended[1]) if ended else None, config, prompts)
    if "REVOKED" in said.upper() and not re.search(_REFUSAL, said):  # a server's banner may have the word too
        return HostError(f"a host key is revoked; give the host a new key{end}")
    if "IDENTIFICATION HAS CHANGED" in said:
        return HostError(
            "a host key has changed, and someone may be intercepting the connection; if the change is "
            f"expected, remove the old key with `ssh-keygen -R`{end}"
        )
    if "Host key verification failed" in said:
        return HostError(
            f"a host key is unknown; run `{command}` once, check the fingerprint and accept it{end}"
        )
    if "Stdio forwarding request failed" in said and config.jump():
        return not_forwarded(config)
    if prompts.asked or re.search(_REFUSAL, said):
        return _refusal(LoginRefused, "the login", said, config, prompts)
    return HostError(f"cannot log in; check that `{command}` works{end}")


def explain_proxy(said: str, status: int | None, config: SshConfig, prompts: Prompts) -> HostError:
    """For a ProxyCommand that ended before the host had answered, with this exit status if it is known."""
    # ssh exits with 255 if it fails itself, and otherwise as its remote command does, such as nc.
    ran_a_command = re.match(r"(\S*/)?ssh\s", config.proxy_command) and status in range(1, 128)
    logged_in = "open failed" in said or (ran_a_command and not re.search(_REFUSAL, said))
    if not logged_in and (prompts.asked or re.search(_REFUSAL, said)):
        return _refusal(ProxyRefused, "the login of the ProxyCommand", said, config, prompts)
    if status == 255 and not said:
        return ProxyRefused(
            "the ProxyCommand failed without saying why, so its login may have been refused; remove -q or "
            f"LogLevel QUIET from its ssh, and check that `{config.command}` works"
        )
    kind = ProxyFailed if not logged_in and re.search(r"\bssh\s", config.proxy_command) else HostError
    return kind(f"the ProxyCommand failed; check that `{config.command}` works{_quoted(said)}")


def _refusal(
    kind: type[LoginRefused], what: str, said: str, config: SshConfig, prompts: Prompts
) -> HostError:
    outcome = "asked a question that nobody answered" if prompts.unanswered else "was refused"
    remedy = UNATTENDED if prompts.answerer == NOBODY else f"check that `{config.command}` works"
    error = kind(f"{what} {outcome}; {remedy}{_quoted(said)}")
    error.typed = prompts.asked and prompts.answerer == TERMINAL
    return error


def _quoted(said: str) -> str:
    return f". ssh says: {said[-400:]}" if said else ""
