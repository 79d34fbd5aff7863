"""The keys that paramiko offers: those that ssh would, and in the same order."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Generator
from pathlib import Path

import paramiko

from socklab.errors import HostError
from socklab.hosts.access.process import LocalProcess, complete
from socklab.hosts.access.shell import NeedsSystemSsh
from socklab.hosts.access.ssh.config import SshConfig


class Keys:
    def __init__(self, config: SshConfig) -> None:
        _require_an_answer_from_the_agent(4 * config.timeout_s)
        self._config = config
        self._plain: list[paramiko.PKey] = []
        self._others: list[Path] = []
        for file in config.identity_files():
            try:
                self._plain.append(paramiko.PKey.from_path(file))
            except Exception:  # missing, encrypted or of an unknown kind, each with its own exception
                self._others += [file] if _read(file) else []
        self._listed = " ".join([*map(_public_text, self._others), *(k.get_base64() for k in self._plain)])

    def require_all_that_ssh_has(self) -> None:
        """A refused login is not tried again, so paramiko must be able to offer whatever ssh could."""
        with _agent_keys() as held:
            usable = self._from_agent(held)
        if any(map(_is_special, usable)):
            raise NeedsSystemSsh("ssh-agent holds a certificate or a hardware key")
        if any(_read(Path(f"{file}-cert.pub")) for file in self._config.identity_files()):
            raise NeedsSystemSsh("a key has a certificate")
        for file in self._others:
            if not any(key.get_base64() in _public_text(file) for key in usable):
                raise NeedsSystemSsh(f"{file} is neither a plain key nor in ssh-agent")
        if not (usable or self._plain):
            raise NeedsSystemSsh("there is no key to offer")
        if "ssh-rsa" in self._config.get("pubkeyacceptedalgorithms").split(","):
            raise NeedsSystemSsh("the configuration allows RSA signatures with SHA-1")
        kerberos = self._config.get("gssapiauthentication") and shutil.which("klist")
        if kerberos and complete(LocalProcess(["klist", "-s"]), timeout_s=10).status == 0:
            raise NeedsSystemSsh("you have a Kerberos ticket")

    def offered(self) -> Generator[paramiko.PKey]:
        """Each key once, since the server counts every offer against MaxAuthTries."""
        with _agent_keys() as held:
            keys: dict[str, paramiko.PKey] = {}
            for key in [*self._from_agent(held), *self._plain]:
                if not _is_special(key):
                    keys.setdefault(key.get_base64(), key)
            yield from keys.values()

    def _from_agent(self, held: list[paramiko.PKey]) -> list[paramiko.PKey]:
        named = [key for key in held if key.get_base64() in self._listed]
        if self._config.get("identitiesonly"):
            return named
        return named + [key for key in held if key.get_base64() not in self._listed]


def _require_an_answer_from_the_agent(timeout_s: int) -> None:
    """Paramiko would wait for ever, such as for an agent that was forwarded from a laptop that now sleeps."""
    if not (os.environ.get("SSH_AUTH_SOCK") and shutil.which("ssh-add")):
        return
    if complete(LocalProcess(["ssh-add", "-l"]), timeout_s=timeout_s).status is None:
        raise HostError(f"ssh-agent gave no answer within {timeout_s} s; restart it, or unset SSH_AUTH_SOCK")


@contextlib.contextmanager
def _agent_keys() -> Generator[list[paramiko.PKey]]:
    """They can sign until the block ends."""
    try:
        agent = paramiko.Agent()
    except (paramiko.SSHException, OSError):
        raise NeedsSystemSsh("paramiko cannot list the keys of ssh-agent") from None
    with contextlib.closing(agent):
        yield list(agent.get_keys())


def _is_special(key: paramiko.PKey) -> bool:
    return key.get_name().startswith("sk-") or "-cert-" in key.get_name()


def _read(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text(encoding="ascii", errors="replace")
    return ""


def _public_text(file: Path) -> str:
    return _read(file if file.suffix == ".pub" else Path(f"{file}.pub"))
