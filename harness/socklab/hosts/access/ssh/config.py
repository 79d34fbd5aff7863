"""The user's SSH configuration for one destination, as `ssh -G` resolves it.

Paramiko's own parser ignores Include, misreads Match and does not act on ProxyJump.
"""

from __future__ import annotations

import contextlib
import getopt
import itertools
import os
import re
import shlex
import shutil
import socket
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from socklab.errors import HostError
from socklab.hosts.access.posix import quote
from socklab.hosts.access.process import LocalProcess, complete
from socklab.hosts.access.shell import NeedsSystemSsh
from socklab.scenario.inventory import split_destination

ANSWER_TIMEOUT_S = 5
CONNECT_TIMEOUT_S = 15
KEEPALIVE_S = 15
PROXY_STATUS = "socklab-proxy-status="

# Options that paramiko would silently ignore.
_UNSUPPORTED_BY_PARAMIKO = (
    "BindAddress",
    "BindInterface",
    "CertificateFile",
    "HostbasedAuthentication",
    "IdentityAgent",
    "KnownHostsCommand",
    "PKCS11Provider",
    "ProxyUseFdpass",
    "RevokedHostKeys",
    "SetEnv",
    "VerifyHostKeyDNS",
)


@dataclass(frozen=True)
class SshConfig:
    program: tuple[str, ...]
    """`ssh`, with the configuration file if there is one, and other options."""
    target: tuple[str, ...]
    """The arguments that name the destination."""
    options: dict[str, list[str]]

    @classmethod
    def resolve(cls, destination: str, file: Path | None) -> SshConfig:
        if not shutil.which("ssh"):
            raise HostError("this machine has no ssh command; install the OpenSSH client")
        return cls._read(("ssh", "-F", str(file)) if file else ("ssh",), _arguments(destination))

    @classmethod
    def _read(cls, program: tuple[str, ...], target: tuple[str, ...]) -> SshConfig:
        outcome = complete(LocalProcess([*program, "-T", "-G", *target]), timeout_s=30)
        if outcome.status != 0:
            raise HostError(f"ssh rejects its configuration: {outcome.errors}")
        options: dict[str, list[str]] = {}
        for line in outcome.output.splitlines():
            key, _, value = line.partition(" ")
            options.setdefault(key.lower(), []).append(value)
        return cls(program, target, options)

    def get(self, key: str) -> str:
        """An option's value; empty when it is unset or switched off."""
        value = self.options.get(key, [""])[0]
        return "" if value in ("none", "no", "false") else value

    @property
    def name(self) -> str:
        return self.target[-1]

    @property
    def files(self) -> list[Path]:
        """The configuration files, without those that they include."""
        named = [Path(word) for flag, word in itertools.pairwise(self.program) if flag == "-F"]
        return [*named, Path(os.path.expanduser("~/.ssh/config"))]  # noqa: PTH111 - never raises

    @property
    def identity(self) -> str:
        """The same for all names that lead to the same login."""
        by_name = re.search("%[kn]", self.get("proxyjump") + self.get("proxycommand"))
        return repr([(key, values) for key, values in self.options.items() if key != "host" or by_name])

    @property
    def host(self) -> str:
        return self.get("hostname")

    @property
    def port(self) -> int:
        return int(self.get("port"))

    @property
    def command(self) -> str:
        """The `ssh` command that reaches the host, for error messages."""
        return " ".join((*self.program, *self.target)).replace(" -- ", " ")

    @property
    def timeout_s(self) -> int:
        return int(self.get("connecttimeout") or 0) or CONNECT_TIMEOUT_S

    @property
    def keepalive(self) -> tuple[int, int]:
        """The seconds between probes, and how many may go unanswered."""
        interval_s = int(self.get("serveraliveinterval") or 0) or KEEPALIVE_S
        return interval_s, int(self.get("serveralivecountmax")) or 3

    @property
    def takes_new_keys(self) -> bool:
        return self.get("stricthostkeychecking") in ("", "accept-new")

    def allows_question(self, methods: Iterable[str]) -> bool:
        """Whether ssh would ask for a password or a second factor, at a server that offers these methods."""
        allowed = {
            "password": self.get("passwordauthentication"),
            # Before OpenSSH 8.7, the second option switched the first on.
            "keyboard-interactive": self.get("kbdinteractiveauthentication")
            or self.get("challengeresponseauthentication"),
        }
        preferred = self.get("preferredauthentications")
        return any(allowed.get(each) and (not preferred or each in preferred.split(",")) for each in methods)

    def identity_files(self, *, strict: bool = True) -> list[Path]:
        """Unless `strict`, it leaves out the names that only ssh can expand."""
        files = []
        for name in self.options.get("identityfile", []):
            with contextlib.suppress(*(() if strict else (NeedsSystemSsh,))):
                files.append(Path(self._expand_path(name)))
        return files

    def known_hosts_files(self) -> list[Path]:
        files = []
        for key in ("userknownhostsfile", "globalknownhostsfile"):
            # ssh prints the list joined by spaces, which a path may hold too.
            for name in re.split(r" (?=[/~%$])", self.get(key)):
                paths = (self._expand_path(part) for part in dict.fromkeys([name, *name.split()]))
                files += [Path(path) for path in paths if os.path.isfile(path)]  # noqa: PTH113 - never raises
        return files

    def jump(self) -> SshConfig | None:
        """The configuration of the last jump host before this host, if it has any."""
        if jumps := self.get("proxyjump"):
            before, _, last = self._expand(jumps).rpartition(",")
            # As with ssh, a jump host inherits the configuration file and no other option.
            files = [word for pair in itertools.pairwise(self.program) if pair[0] == "-F" for word in pair]
            target = ("--", last) if last.startswith("ssh://") else _arguments(last)
            return self._read(("ssh", *files), (*([f"-oProxyJump={before}"] if before else []), *target))
        forwarding = _forwarding_ssh(self.get("proxycommand"))
        return self._read(*forwarding) if forwarding else None

    @property
    def proxy_command(self) -> str:
        """The ProxyCommand, unless it only names a jump host."""
        command = self.get("proxycommand")
        return "" if _forwarding_ssh(command) else command

    def proxy_argv(self) -> list[str]:
        return _through_shell(self._expand(self.proxy_command))

    @property
    def watched_proxy_command(self) -> str:
        """The ProxyCommand for the system's ssh, which would not tell its exit status."""
        script = f'"$@"; echo {PROXY_STATUS}$? >&2'
        return " ".join(map(quote, ["sh", "-c", script, "sh", *_through_shell(self.proxy_command)]))

    def check_paramiko_support(self) -> None:
        for option in _UNSUPPORTED_BY_PARAMIKO:
            if self.get(option.lower()) or (option == "IdentityAgent" and "identityagent" in self.options):
                raise NeedsSystemSsh(f"the configuration sets {option}")
        preferred = self.get("preferredauthentications") or "publickey"
        if not self.get("pubkeyauthentication") or "publickey" not in preferred:
            raise NeedsSystemSsh("the configuration rules out public keys")

    def _expand_path(self, text: str) -> str:
        text = re.sub(r"^~(?=/|$)", "%d", text)
        return os.path.expanduser(os.path.expandvars(self._expand(text)))  # noqa: PTH111

    def _expand(self, text: str) -> str:
        if sys.platform == "win32" or "%" not in text:
            return text
        import pwd  # ssh takes the home folder from here, and not from $HOME

        account = pwd.getpwuid(os.getuid())
        tokens = {
            "%": "%",
            "d": account.pw_dir,
            "h": self.host,
            "i": str(account.pw_uid),
            "k": self.get("hostkeyalias") or self.target[-1],
            "l": socket.gethostname(),
            "n": self.target[-1],
            "p": str(self.port),
            "r": self.get("user"),
            "u": account.pw_name,
        }
        try:
            return re.sub("%(.)", lambda match: tokens[match[1]], text)
        except KeyError as token:
            raise NeedsSystemSsh(f"the configuration uses the token %{token.args[0]}") from None


def _through_shell(command: str) -> list[str]:
    return [os.environ.get("SHELL") or "sh", "-c", f"exec {command}"]


def _forwarding_ssh(command: str) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """The program and the target of a ProxyCommand such as `ssh -q -W %h:%p gate`, which is a plain jump."""
    rest, found = re.subn(r"""\s-(\w*)W\s*(['"]?)(%h|\[%h\]):%p\2(?=\s|$)""", r" -\1T", command)
    if found != 1 or re.search(r"[^\w\s@:/.,=~+-]|\s~(?!/)", rest):
        return None
    words = [os.path.expanduser(word) for word in shlex.split(rest)]  # noqa: PTH111
    with contextlib.suppress(getopt.GetoptError):
        flags, names = getopt.gnu_getopt(words[1:], "46aqxTF:i:l:o:p:")
        if words[0] == "ssh" and len(names) == 1:
            kept = [word for flag in flags if flag[0] != "-q" and flag[0] != "-T" for word in flag if word]
            return ("ssh", *kept), ("--", names[0])
    return None


def _arguments(destination: str) -> tuple[str, ...]:
    try:
        user, host, port = split_destination(destination)
    except ValueError as error:
        raise NeedsSystemSsh(str(error)) from None
    return (*(("-l", user) if user else ()), *(("-p", str(port)) if port else ()), "--", host)
