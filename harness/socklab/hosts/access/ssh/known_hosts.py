"""Host key checking. `ssh-keygen -F` does the look-up: it knows hashed names, wildcards and markers."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import NamedTuple

from socklab.errors import HostError
from socklab.hosts.access.process import LocalProcess, complete
from socklab.hosts.access.shell import NeedsSystemSsh
from socklab.hosts.access.ssh.config import SshConfig


class _Line(NamedTuple):
    marker: str
    kind: str
    key: str
    file: Path


class KnownHost:
    """What the known_hosts files say about one destination."""

    def __init__(self, config: SshConfig) -> None:
        self._config = config
        alias, host = config.get("hostkeyalias"), config.host.lower()
        self._name = alias or (host if config.port == 22 else f"[{host}]:{config.port}")
        self._lines = _look_up(self._name, config)
        # As ssh does, accept the key of the same host on the standard port, but never call that one changed.
        plain = alias or config.port == 22 or self.kinds()
        self._portless = [] if plain else _look_up(host, config)
        if any(line.marker == "@cert-authority" for line in self._lines + self._portless):
            raise NeedsSystemSsh("a certificate authority vouches for the host")
        if config.takes_new_keys and not (self._lines or self._portless):
            raise NeedsSystemSsh("the host key is new, and the configuration may accept it")

    def kinds(self) -> set[str]:
        return {line.kind for line in self._lines if not line.marker}

    def check(self, kind: str, key: str, fingerprint: str) -> None:
        """Returns only if this key, in base64, is trusted for the host."""
        matches = [line for line in self._lines + self._portless if line.key == key]
        for line in matches:
            if line.marker == "@revoked":
                raise HostError(
                    f"its host key {fingerprint} is revoked in {line.file}; give the host a new key"
                )
        if matches:
            return
        for line in self._lines:
            if not line.marker and line.kind == kind:
                remove = shlex.join(["ssh-keygen", "-f", str(line.file), "-R", self._name])
                raise HostError(
                    f"its host key has changed to {fingerprint}, and someone may be intercepting the "
                    f"connection; if the change is expected, run `{remove}`, then `{self._config.command}`"
                )
        if self._config.takes_new_keys or self._config.get("nohostauthenticationforlocalhost"):
            raise NeedsSystemSsh("the host key is new, and the configuration may accept it")
        if self.kinds() or self._portless:
            raise NeedsSystemSsh("the host is known by another kind of key")
        raise HostError(
            f"its host key {fingerprint} is unknown; run `{self._config.command}` once, "
            "check the fingerprint and accept it"
        )


def _look_up(name: str, config: SshConfig) -> list[_Line]:
    lines = []
    for file in config.known_hosts_files():
        found = complete(LocalProcess(["ssh-keygen", "-F", name, "-f", str(file)]))
        for words in map(str.split, found.output.splitlines()):
            marker = words.pop(0) if words and words[0].startswith("@") else ""
            if len(words) >= 3 and not words[0].startswith("#"):
                lines.append(_Line(marker, words[1], words[2], file))
    return lines
